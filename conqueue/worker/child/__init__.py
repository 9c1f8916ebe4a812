"""What runs in a child: the process that claims tasks and calls their handlers."""
