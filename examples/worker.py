"""A minimal worker. Start it, then run producer.py."""

from settings import Configuration

from conqueue import Conqueue


def count_words(data):
    return len(data["text"].split())


worker = Conqueue(Configuration).worker()
worker.register_task("words", count_words)
worker.listen_tasks()
