import pytest

from jmvn.io.reader import read_table
from jmvn.io.sources import open_table


@pytest.fixture
def write_content(tmp_path):
    def write_content(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def read_content(write_content):
    def read_content(content, columns=None, **options):
        return read_table(open_table(write_content(content), **options), columns=columns)

    return read_content
