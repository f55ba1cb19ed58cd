"""The `densefit` command. It parses options, calls `densefit.workflows`, and prints."""

from densefit.cli.app import main

__all__ = ["main"]
