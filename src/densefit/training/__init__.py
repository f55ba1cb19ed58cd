"""The trainer, its state, its epoch runners and its callbacks."""
