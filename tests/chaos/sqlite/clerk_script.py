"""A *clerk*: a producer in a process of its own, which can be frozen or killed in mid-commit.

It prints a line of JSON before each add, and another with the ids of the tasks that were accepted.
"""

import itertools
import json
import os
import random
import sys
import time

from conqueue import Conqueue, StoreError

_PAUSE_SECONDS = 0.1


def main(name, first_number, settings):
    client, numbers = Conqueue(**settings).client(), itertools.count(first_number)
    chance = random.Random(first_number)
    while True:
        queue, key = chance.choice([("plain", None), ("plain", None), ("ordered", name)])
        own = list(itertools.islice(numbers, 1 if key else chance.choice([1, 1, 10])))
        _say(["adding", own, queue, key, time.monotonic()])
        try:
            ids = [task.id for task in client.add_tasks(queue, own, key=key)]
        except StoreError as error:
            ids = error.added
        _say(["added", own, ids])
        time.sleep(chance.uniform(0, _PAUSE_SECONDS))


def _say(facts):
    os.write(1, f"{json.dumps(facts)}\n".encode())


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
