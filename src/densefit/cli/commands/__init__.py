"""A module for each subcommand. Each imports the library lazily, so that `--help` is fast."""
