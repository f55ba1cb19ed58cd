import polars as pl
import pytest

from densefit.reading import csv_blocks
from densefit.reading.schema import ReadOptions
from densefit.reading.table import read_table, stream_table


@pytest.fixture
def write_file(tmp_path):
    def write_file(content):
        path = tmp_path / "data [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def read_content(write_file):
    return lambda content, **options: read_table(write_file(content), ReadOptions(**options))


@pytest.fixture
def stream_content(write_file):
    def stream_content(content, columns, **kwargs):
        return pl.concat(
            chunk.frame for chunk in stream_table(write_file(content), columns, **kwargs)
        )

    return stream_content


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 24)
