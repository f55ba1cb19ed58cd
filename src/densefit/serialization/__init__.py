"""Model files, checkpoint files and pickles. docs/format.md describes the format."""
