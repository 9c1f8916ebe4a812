import os
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import sentry_sdk
import structlog

SECRET_KEY = os.environ.get("SECRET_KEY", "only for this example")
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
INSTALLED_APPS = ["conqueue.contrib.django", "shop"]
MIDDLEWARE = ["shop.request_ids.middleware"]
ROOT_URLCONF = "mysite.urls"

database = urlsplit(os.environ.get("DATABASE_URL", "postgresql:///shop"))
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": database.path.lstrip("/"),
        "HOST": database.hostname or "",
        "PORT": database.port or "",
        "USER": unquote(database.username or ""),
        "PASSWORD": unquote(database.password or ""),
        "CONN_MAX_AGE": 60,
        "CONN_HEALTH_CHECKS": True,
    }
}


def choose_store() -> str | None:
    """None leaves it to the environment, or else to Redis on localhost."""
    named = os.environ.get("CONQUEUE_STORE") or os.environ.get("CONQUEUE_REDIS_URL")
    if named or shutil.which("redis-server") or shutil.which("valkey-server"):
        return None
    path = Path(__file__).resolve().parents[1] / "tasks.db"
    print(f"No Redis is on PATH, so tasks are kept in the SQLite file {path}", file=sys.stderr)
    return f"sqlite:///{path}"


TASKS = {
    "default": {
        "BACKEND": "conqueue.contrib.django.Backend",
        "QUEUES": ["default", "mail"],
        # conqueue's settings.
        "OPTIONS": {
            "STORE": choose_store(),
            "OUTBOX": "default",  # each add joins this database's transaction
            "POOLSIZE_PER_WORKER": 2,
            "SCHEDULES": {
                "cancel unpaid": {"cron": "0 * * * *", "type": "shop.tasks.cancel_unpaid"}
            },
        },
    }
}

# Django mails these when a task fails for good, as it does when a view raises.
ADMINS = ["ops@example.org"]
DEFAULT_FROM_EMAIL = SERVER_EMAIL = "shop@example.org"
MAILERS = {"default": {"BACKEND": "django.core.mail.backends.console.EmailBackend"}}

if dsn := os.environ.get("SENTRY_DSN"):
    sentry_sdk.init(dsn)

# One line of JSON for each record, from structlog or from the standard library.
add_context = [structlog.contextvars.merge_contextvars, structlog.processors.add_log_level]
structlog.configure(
    processors=[*add_context, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
    logger_factory=structlog.stdlib.LoggerFactory(),
)
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "json": {
            "()": structlog.stdlib.ProcessorFormatter,
            "foreign_pre_chain": add_context,
            "processors": [
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                structlog.processors.JSONRenderer(),
            ],
        }
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["console"], "level": "INFO"},
}
