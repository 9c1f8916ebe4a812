import subprocess
import sys

import pytest

EXTRAS = {
    "fakeredis",
    "httpx",
    "fastapi",
    "jinja2",
    "gevent",
    "django",
    "pydantic",
    "click",
    "rich",
    "cronsim",
    "sqlalchemy",
}


def run(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def test_importing_conqueue_imports_no_extra():
    # redis-py looks for OpenTelemetry by itself, so only what comes after it counts.
    added = "import redis, sys; old = set(sys.modules); from conqueue import Conqueue; Conqueue()"
    modules = run(f"{added}; print(*set(sys.modules) - old)").stdout.split()
    assert "conqueue.conqueue" in modules
    assert {name.partition(".")[0] for name in modules} & (EXTRAS | {"opentelemetry"}) == set()


@pytest.mark.parametrize(
    ("missing", "use", "extra"),
    [
        ("fakeredis", "app.reconfigure(REDIS_URL='memory://')", "testing"),
        (
            "httpx",
            "app.reconfigure(HTTP_ALLOWED_HOSTS=['a.io']); app.worker()._workload()",
            "http",
        ),
        ("fastapi", "app.web()", "web"),
        ("opentelemetry", "import conqueue.contrib.otel", "otel"),
        ("sentry_sdk", "import conqueue.contrib.sentry", "sentry"),
        ("django", "import conqueue.contrib.django", "django"),
    ],
)
def test_a_missing_extra_is_named(missing, use, extra):
    hide = f"import conqueue, sys; sys.modules[{missing!r}] = None; app = conqueue.Conqueue()"
    assert f"pip install '.[{extra}]'" in run(f"{hide}; {use}").stderr.splitlines()[-1]
