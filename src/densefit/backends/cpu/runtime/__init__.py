"""Programs as tables of kernel calls, and their execution on threads."""
