"""Adapters for other libraries. Nothing else in conqueue imports them."""
