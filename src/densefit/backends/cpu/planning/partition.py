"""Partitioning of index ranges, and their assignment to threads."""

from itertools import pairwise


def split_range(count: int, part_count: int, multiple: int = 1) -> list[range]:
    """Split range(count) into nearly equal parts that start at multiples of `multiple`."""
    starts = [
        min(count, round(count * part / part_count / multiple) * multiple)
        for part in range(part_count)
    ]
    return [range(start, stop) for start, stop in pairwise([*starts, count])]


def assign_thread_groups(part_count: int, thread_count: int) -> list[range]:
    """Return each part's threads: several threads for one part, or one for several parts."""
    if thread_count >= part_count:
        return split_range(thread_count, part_count)
    thread_parts = split_range(part_count, thread_count)
    return [range(thread, thread + 1) for thread, parts in enumerate(thread_parts) for _ in parts]


def assign_thread_rows(shards: list[range], thread_count: int) -> list[range]:
    """Return each thread's rows, consistently with `assign_thread_groups` for these shards."""
    if thread_count >= len(shards):
        thread_groups = assign_thread_groups(len(shards), thread_count)
        return [
            shard[rows.start : rows.stop]
            for shard, thread_group in zip(shards, thread_groups, strict=True)
            for rows in split_range(len(shard), len(thread_group))
        ]
    return [
        range(shards[indices[0]].start, shards[indices[-1]].stop)
        for indices in split_range(len(shards), thread_count)
    ]
