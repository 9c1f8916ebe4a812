"""The run's outbox: shops that commit orders, faults aimed at relays, and the audit of both."""
