"""Native evaluation of an `ops.graph` graph without dense layers, such as a table's encoder."""
