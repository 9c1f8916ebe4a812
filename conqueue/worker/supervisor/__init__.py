"""What runs in the supervisor: the process that starts children, watches them and keeps leases."""
