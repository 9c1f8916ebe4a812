import pytest


@pytest.fixture
def store_url(sqlite_file):
    return sqlite_file.url
