"""A minimal producer: adds a task for worker.py and waits for its result."""

from settings import Configuration

from conqueue import Conqueue

client = Conqueue(Configuration).client()
task = client.add_task("words", {"text": "to be or not to be"})
print(task.result(timeout=30), "words")
