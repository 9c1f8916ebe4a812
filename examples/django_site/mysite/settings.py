from pathlib import Path

INSTALLED_APPS = ["conqueue.contrib.django", "guestbook"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": Path(__file__).parents[1] / "db.sqlite3",
    }
}
TASKS = {
    "default": {
        "BACKEND": "conqueue.contrib.django.Backend",
        "QUEUES": ["default", "mail"],
        # conqueue's settings. With no REDIS_URL, CONQUEUE_REDIS_URL or localhost applies.
        "OPTIONS": {"POOLSIZE_PER_WORKER": 2},
    }
}
