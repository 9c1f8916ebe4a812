"""The queue's rules in Python, for any database that has transactions, such as SQLite.

A database gives a `Transaction`, with tasks and *notes*, and store.py makes a `Store` of that.
Each rule is a function that takes the `Work` of one transaction. From the bottom up:

    transaction, work           what the database gives, and what the rules share
    rates, lanes, queueing      the ways into and out of a queue
    tally, causes               counts, and failed tasks by their cause
    histories, groups           what a durable task or a group keeps
    ending, dependencies        how a task ends, and who hears of it
    adding, outcomes, claiming, control, schedules, declaring, chores, tending, looking, copying
    session, upkeep, steps, relay, store        the contract's classes

The Redis store has the same rules in Lua. One suite and one model hold both to them.
"""
