"""Each acceptance test runs on a single Redis and on a Cluster.

The exceptions are those that handle one server themselves, for which tests/scale has the Cluster's
version, and those marked `single_redis`, with the reason.
"""


def pytest_generate_tests(metafunc):
    names = metafunc.fixturenames
    single = "redis_server" in names or metafunc.definition.get_closest_marker("single_redis")
    if "redis_url" in names and not single:
        metafunc.parametrize(
            "redis_url", ["redis_server", "cluster"], ids=["single", "cluster"], indirect=True
        )
