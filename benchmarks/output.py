"""Printing result tables."""

import sys

from rich.console import Console
from rich.table import Table


def print_table(table: Table) -> None:
    """Print `table` at its full width, whatever the terminal's, so no cell wraps or is cut."""
    Console(width=sys.maxsize).print(table)
