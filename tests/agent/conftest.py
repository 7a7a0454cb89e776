import pytest

from tests.support.table import Table


@pytest.fixture
def table(tmp_path):
    return Table(tmp_path)
