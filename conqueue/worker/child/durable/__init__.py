"""An attempt's durable calls: steps, sleeps, messages, children, cursors and events.

A durable task is an ordinary handler that runs again from its top whenever it wakes or is retried.
What it has saved is given back to it, so it comes to where it was. `CurrentTask` passes each call
to run.py, on the handler's own thread or loop:

    gate.py      lets calls in, and unwinds the handler once none is running
    progress.py  what is saved, and the only way to the store
    caught.py    the exceptions of steps: when they are saved, and how they are raised again
    spawning.py  turns a function's `enqueue` into a step
"""
