"""Listing the files of a table that is stored as a directory."""

from pathlib import Path

from densefit.formatting import format_value
from densefit.reading.schema import TableError

_VERSIONED_TABLES = {
    "**/_delta_log": ("a Delta Lake", "polars.read_delta"),
    "**/metadata/*.metadata.json": ("an Iceberg", "polars.scan_iceberg"),
    "**/.hoodie": ("a Hudi", "Spark"),
}


def list_table_files(root: Path) -> list[Path]:
    """Return `[root]` for a file, or a directory's files, recursively and sorted.

    Hidden files and markers such as _SUCCESS are excluded.
    """
    if not root.is_dir():
        if str(root) == "-" or (root.exists() and not root.is_file()):
            raise TableError(
                f"streaming reads its data more than once, so it needs a regular file; got {root}"
            )
        return [root]
    for marker, (name, reader) in _VERSIONED_TABLES.items():
        if any(root.glob(marker)):
            raise TableError(
                f"{root} is {name} table, whose files include deleted rows; "
                f"read it with {reader}, and save it as Parquet"
            )
    paths = [path.relative_to(root) for path in sorted(root.rglob("*")) if path.is_file()]
    paths = [path for path in paths if not any(name[0] in "._" for name in path.parts)]
    if partitions := [path.parent for path in paths if "=" in str(path.parent)]:
        raise TableError(
            f"{root} stores a column in directory names, such as {format_value(partitions[0])}; "
            "read it with dask.dataframe.read_parquet"
        )
    if not paths:
        raise TableError(f"the directory {root} has no files")
    return [root / path for path in paths]
