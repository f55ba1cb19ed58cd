"""Data file readers. The entry point for tables is `densefit.reading.table`, which needs Polars."""
