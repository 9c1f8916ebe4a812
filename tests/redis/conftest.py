"""The fixtures of tests/store. A test that needs a real Redis has the mark `real_redis`."""

from tests.store.conftest import app, child, client, harness, other

__all__ = ["app", "child", "client", "harness", "other"]
