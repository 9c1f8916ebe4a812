"""Logging that behaves as it does in one process, although a worker has many.

Filters, formatters and handlers run in the child that logs, on the real record and in the task's
context. Only the finished line of a stream or file handler goes to the supervisor, so that lines
never mix and each file has one process that rotates it.

    defaults    what is logged, and where, if the script has not said
    outputs     the streams and files that the supervisor writes, and how both sides name them
    pipe        the bytes between a child and its supervisor
    relay       the child's side
    collector   the supervisor's side
"""
