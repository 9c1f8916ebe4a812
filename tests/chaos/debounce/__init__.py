"""The run's debounced tasks: edits of documents, their handler and their audit."""
