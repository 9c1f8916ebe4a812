"""A private nginx in front of one server, with its defaults: so it rewrites Host."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import trustme

from tests.support.redis_server import reserve_port
from tests.support.waiting import wait_until

HOST = "ops.test"  # to a browser, which trusts localhost more than other hosts
_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    ssl_certificate server.pem;
    ssl_certificate_key server.pem;
    server {{
        listen 127.0.0.1:{port} {ssl};
        location {path}/ {{ proxy_pass {upstream}; }}
    }}
}}
"""


@contextmanager
def nginx(folder, path, upstream, *, tls, strips=False):
    """Gives the public address of that path."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    assert program, "The tests need nginx. tools/test installs it."
    certificate = trustme.CA().issue_cert(HOST).private_key_and_cert_chain_pem
    certificate.write_to_path(folder / "server.pem")
    with reserve_port() as reservation:
        port = reservation.getsockname()[1]
        parts = {"port": port, "ssl": "ssl" * tls, "upstream": upstream + "/" * strips}
        (folder / "nginx.conf").write_text(_CONFIG.format(path=path, **parts))
        process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        try:
            wait_until(lambda: _listens(process, port))
            yield f"{'https' if tls else 'http'}://{HOST}:{port}{path}"
        finally:
            process.kill()
            process.wait()


def _listens(process, port):
    assert process.poll() is None, "nginx exited; its output says why."
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
