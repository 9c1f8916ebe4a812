"""Makes the store that the settings name."""

from collections.abc import Set

from conqueue.lib.exceptions import ConfigError
from conqueue.lib.settings import Settings
from conqueue.store.contract import Store
from conqueue.store.parts import PARTS, guard


def open_store(settings: Settings) -> Store:
    """It opens no connection. Raises ConfigError if the store's address or an option is wrong."""
    named = settings.store
    if isinstance(named, type):
        return _open_own(named, settings)
    if named and named.lower().startswith("sqlite:"):
        from conqueue.store.sqlite.store import SqliteStore

        return SqliteStore(settings)
    from conqueue.store.redis.store import RedisStore  # redis takes longer to import than we do

    return RedisStore(settings)


def _open_own(cls: type, settings: Settings) -> Store:
    if not issubclass(cls, Store):
        raise ConfigError(f"STORE is {cls.__name__}; make it a subclass of conqueue.store.Store.")
    if missing := ", ".join(sorted(cls.__abstractmethods__)):
        raise ConfigError(f"The store {cls.__name__} must still define: {missing}.")
    store = cls(settings)
    if getattr(store, "settings", None) is None:
        raise ConfigError(f"{cls.__name__}.__init__ must call super().__init__(settings).")
    if not isinstance(store.parts, Set) or not store.parts <= PARTS:
        raise ConfigError(
            f"{cls.__name__}.parts is {store.parts!r:.400}; make it a frozenset of some of these: "
            f"{', '.join(sorted(PARTS))}."
        )
    if store.title == Store.title:
        store.title = f"The store {cls.__name__}"
    guard(store)
    return store
