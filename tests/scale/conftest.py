import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    """Each test gives it the URL of the servers that it starts."""
    with Project(tmp_path) as project:
        yield project


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("servers")
