"""Where tasks are kept. contract.py says what a store promises, and each folder is one store."""

from conqueue.lib.settings import Settings
from conqueue.store.contract import Store
from conqueue.store.redis.store import RedisStore


def open_store(settings: Settings) -> Store:
    """It opens no connection. Raises ConfigError if the store's address or an option is wrong."""
    return RedisStore(settings)
