"""Each acceptance test runs on a single Redis, on a Cluster and on SQLite.

The exceptions are those that handle a Redis server themselves, for which tests/scale has the
Cluster's version and tests/sqlite the file's, and those that are marked, with the reason.
"""

import pytest


def pytest_generate_tests(metafunc):
    names, marker = metafunc.fixturenames, metafunc.definition.get_closest_marker
    if "store_url" not in names or "redis_server" in names:
        return
    setups = [pytest.param("redis_server", id="single")]
    if not marker("not_on_a_cluster"):
        setups.append(pytest.param("cluster", id="cluster"))
    skips = [pytest.mark.skip(*mark.args)] if (mark := marker("not_on_sqlite")) else []
    setups.append(pytest.param("sqlite_file", id="sqlite", marks=skips))
    metafunc.parametrize("store_url", setups, indirect=True)
