"""What things may be called."""

import unicodedata
from functools import lru_cache

from conqueue.lib.exceptions import QueueNameError
from conqueue.lib.sizes import quoted

DEFAULT_QUEUE = "default"
MAX_QUEUE_NAME = 200
# Set in the environment of a fresh child until its script reaches listen_tasks().
STARTING_CHILD = "CONQUEUE_STARTING_CHILD"
# A queue's endings wait in a hidden queue, whose name no user's can have.
ENDINGS_SUFFIX = "#ended"


def check_queue_name(name: object) -> str:
    if not isinstance(name, str):
        raise QueueNameError(
            f"A queue's name is a string, such as 'feeds', not {quoted(name, 100)}."
        )
    return _checked(name)


def holds_endings(queue: str) -> bool:
    return queue.endswith(ENDINGS_SUFFIX)


def is_queue_name(name: str) -> bool:
    try:
        return bool(check_queue_name(name))
    except QueueNameError:
        return False


@lru_cache(maxsize=1024)
def _checked(name: str) -> str:
    if not 0 < len(name) <= MAX_QUEUE_NAME:
        raise QueueNameError(
            f"The queue name {name!r:.100} must have 1 to {MAX_QUEUE_NAME} characters."
        )
    for character in name:
        # Marks are the vowels and accents of many scripts.
        if character not in "_-.:/" and unicodedata.category(character)[0] not in "LMN":
            raise QueueNameError(
                f"The queue name {name!r} holds {character!r}; use letters, digits and _-.:/ only."
            )
    if name.endswith(":failed"):
        raise QueueNameError(
            f"The queue name {name!r} may not end in ':failed', which names a list of failed tasks."
        )
    return str.__str__(name)  # the value of a str enum, not its label
