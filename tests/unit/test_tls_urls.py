"""TLS options in REDIS_URL mean the same with every redis-py that we allow."""

import pytest

from conqueue import StoreError
from tests.support.security import Security
from tests.support.topologies import Servers


def test_a_certificate_goes_unchecked_only_when_the_url_says_so(project, tmp_path):
    security = Security(tmp_path, tls=True)
    with Servers(tmp_path, security) as servers:
        url = f"rediss://:{security.password}@{servers.add().address}"

        trusting = project.client(REDIS_URL=f"{url}?ssl_cert_reqs=none")
        assert trusting.add_task("jobs").status() == "queued"
        with pytest.raises(StoreError):
            project.client(REDIS_URL=f"{url}?ssl_cert_reqs=required").add_task("jobs")
