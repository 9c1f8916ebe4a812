"""Runs HTTP tasks: posts to a URL, and then posts the answer to a callback."""
