"""A minimal worker. Start it, then run producer.py."""

from conqueue import BaseConfig, Conqueue


class Configuration(BaseConfig):
    POOLSIZE_PER_WORKER = 2


def count_words(data):
    return len(data["text"].split())


worker = Conqueue(Configuration).worker()
worker.register_task("words", count_words)
worker.listen_tasks()
