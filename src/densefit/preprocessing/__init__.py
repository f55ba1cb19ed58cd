"""Table features, which turn columns into a network's inputs, and transforms of its outputs."""
