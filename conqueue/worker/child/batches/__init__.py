"""Runs a batch handler over the tasks of one claim, its *items*.

calls.py is what the runners use. search.py decides which items each call gets, and items.py has the
attempts: one for each call, and one for an item when that needs more than a result line.
"""
