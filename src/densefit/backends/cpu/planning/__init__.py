"""Planning of a network's passes as stages of kernel calls, partitioned among threads.

Everything that affects the summation order (the layout, blocks, gradient shards, split-K segments,
dot products and the update's tiles) depends only on the sizes, so results are bit-identical for
any thread count.
"""
