import pytest

from hcom.config import ConfigFile


@pytest.fixture
def file(tmp_path):
    return ConfigFile(tmp_path)
