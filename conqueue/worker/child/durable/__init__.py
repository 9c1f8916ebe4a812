"""An attempt's durable calls: steps, sleeps, messages, children, cursors and events.

A durable task is an ordinary handler that runs again from its top whenever it wakes or is retried.
What it has saved is given back to it, so it comes to where it was. `CurrentTask` passes each call
to run.py, on the handler's own thread or loop:

    naming.py      which saved step a call stands for
    gate.py        lets calls in, and unwinds the handler once none is running
    progress.py    what is saved, and the only way to the store
    caught.py      when the exception of a step is saved, and what a retry forgets
    rebuilding.py  how such an exception is raised again
    spawning.py    turns a function's `enqueue` into a step
"""
