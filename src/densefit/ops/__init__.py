"""Mathematical operations, written once in NumPy syntax and traced for every backend."""
