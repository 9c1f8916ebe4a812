"""Passwords, ACL users and TLS, in each set-up."""

from urllib.parse import quote

import pytest

from conqueue import StoreError
from tests.acceptance.actions import echo
from tests.support.security import Security
from tests.support.topologies import Cluster, Sentinels, Servers

SET_UPS = {"": Servers, "+sentinel": Sentinels, "+cluster": Cluster}


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("kind", SET_UPS, ids=["single", "sentinel", "cluster"])
def test_logins_work_and_wrong_ones_do_not(project, folder, kind, tls):
    security = Security(folder, tls=tls)
    with SET_UPS[kind](folder, security) as servers:
        hosts = servers.start().hosts if kind else servers.add().address

        def url(login, trusted=True):
            path = "/main/1" if kind == "+sentinel" else ""
            query = f"?ssl_ca_certs={security.authority}" if tls and trusted else ""
            return f"redis{'s' * tls}{kind}://{login}@{hosts}{path}{query}"

        as_user = f"{security.user}:{quote(security.user_password, safe='')}"
        project.configure(REDIS_URL=url(as_user))
        worker = project.start_worker({"jobs": echo})
        for login in (as_user, f":{security.password}"):
            client = project.client(REDIS_URL=url(login))
            parent = client.add_task("jobs", 1, key="k")
            assert client.add_task("jobs", 2, depends_on=parent).result(timeout=20) == 2
            assert client.list_lengths() == {}
        assert "secret" not in worker.output and "p@ss" not in worker.output

        with pytest.raises(StoreError, match="refused the login") as raised:
            project.client(REDIS_URL=url(":wrong-secret")).add_task("jobs", 1)
        assert "wrong-secret" not in str(raised.value)
        if tls:
            with pytest.raises(StoreError, match=r"TLS handshake.*CERTIFICATE_VERIFY_FAILED"):
                project.client(REDIS_URL=url(as_user, trusted=False)).add_task("jobs", 1)


PROVIDER = """
    from redis.credentials import CredentialProvider
    from tests.acceptance.actions import echo

    class Tokens(CredentialProvider):
        def get_credentials(self):
            if not Ledger().gate_is_open("tokens"):
                raise RuntimeError("the token service is down")
            return {login!r}

    class WithTokens(Configuration):
        REDIS_SERVER_INFO = {{"credential_provider": Tokens()}}

    worker = Conqueue(WithTokens).worker()
    worker.register_task("jobs", echo)
    worker.listen_tasks()
"""


@pytest.mark.parametrize("kind", SET_UPS, ids=["single", "sentinel", "cluster"])
def test_a_credential_provider_logs_in_and_its_failure_is_an_outage(project, ledger, folder, kind):
    security = Security(folder, tls=False)
    with SET_UPS[kind](folder, security) as servers:
        place = servers.start().hosts if kind else servers.add().address
        place += "/main" if kind == "+sentinel" else ""
        source = PROVIDER.format(login=(security.user, security.user_password))
        project.configure(REDIS_URL=f"redis{kind}://{place}")
        worker = project.start_script(source)
        worker.wait_for_output("credential_provider failed.*the token service is down")
        ledger.open_gate("tokens")
        client = project.client(REDIS_URL=f"redis{kind}://:{security.password}@{place}")
        assert client.add_task("jobs", 1).result(timeout=20) == 1
