"""A handler whose payload says what to do, so that one queue can mix fast and awkward tasks.

A payload is a name, which is returned at once, or `step(action, name, **arguments)`. An action
is any importable function that takes the name first. Each attempt notes "start" in the ledger,
and "end" if it returns.
"""

import importlib

from tests.support.ledger import Ledger


def step(action, name, **arguments):
    return {"action": [action.__module__, action.__name__], "name": name, "arguments": arguments}


def fast(count, prefix="fast"):
    return [f"{prefix}-{number}" for number in range(count)]


def run(data):
    name = data["name"] if isinstance(data, dict) else data
    ledger = Ledger()
    ledger.note("start", name)
    result = _act(**data) if isinstance(data, dict) else name
    ledger.note("end", name)
    return result


def _act(action, name, arguments):
    module, function = action
    return getattr(importlib.import_module(module), function)(name, **arguments)
