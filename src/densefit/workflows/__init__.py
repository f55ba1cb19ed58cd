"""End-to-end workflows, from a file or a frame to a result. Each command calls one of them."""
