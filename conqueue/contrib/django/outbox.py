"""The outbox through Django's ORM, in the database that OPTIONS["OUTBOX"] names."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from django.apps import apps
from django.db import Error, connections, transaction
from django.db.models import Case, When

from conqueue import ConfigError, StoreError
from conqueue.outbox.database import (
    DURABLE_COMMIT,
    TABLE_NAME,
    Database,
    Row,
    Transaction,
    identify,
    says_table_is_missing,
)
from conqueue.outbox.outbox import Outbox, refusal_of_a_group
from conqueue.store.contract import Store


class DjangoOutbox(Outbox):
    joins_unasked = True

    def __init__(self, alias: object) -> None:
        if not isinstance(alias, str) or alias not in connections.settings:
            names = ", ".join(map(repr, connections.settings))
            raise ConfigError(f"OUTBOX is {alias!r:.200}; set it to a name in DATABASES: {names}.")
        super().__init__()
        self._alias = alias

    def open(self, store: Store, *, lasting: bool) -> Database | None:
        return None if lasting and store.in_process else _Table(self._alias, lasting=lasting)

    def transaction_for(self, given: Mapping[str, Any]) -> Transaction | None:
        if given.get("transaction") is not None:
            return super().transaction_for(given)
        if given.get("group") is None:
            return _Joined(self._alias)
        if _own_blocks(connections[self._alias]):
            raise refusal_of_a_group()
        return None  # there is nothing to join


class _Table(Database):
    """It uses the calling thread's connection. A `lasting` one gives that thread its own."""

    def __init__(self, alias: str, *, lasting: bool = False) -> None:
        settings = connections.settings[alias]
        self.title = f"The database {alias!r}"
        self.identity = identify(settings["HOST"], settings["PORT"], settings["NAME"])
        self._alias, self._lasting = alias, lasting
        self._own: Any = None

    def select(
        self, columns: Sequence[str], prefix: str, *, refused: bool, after: int, count: int
    ) -> Sequence[Sequence[Any]]:
        wanted = When(prefix=prefix, error__isnull=not refused, seq__gt=after, then=1)
        with self._rows() as rows:  # outbox/alchemy.py says why that is no plain condition
            rows = rows.alias(is_wanted=Case(wanted, default=0)).exclude(is_wanted=0)
            return list(rows.order_by("seq").values_list(*columns)[:count])

    def find(self, prefix: str, task_id: str) -> Row | None:
        with self._rows() as rows:
            found = rows.filter(task_id=task_id, prefix=prefix).values_list(*Row._fields).first()
        return Row._make(found) if found else None

    def tokens(self, first: int, last: int) -> set[str]:
        with self._rows() as rows:
            return set(rows.filter(seq__range=(first, last)).values_list("token", flat=True))

    def count(self, prefix: str, *, refused: bool) -> int:
        with self._rows() as rows:
            return int(rows.filter(prefix=prefix, error__isnull=not refused).count())

    def delete(self, first: int, last: int, tokens: Collection[str]) -> None:
        with self._rows() as rows, transaction.atomic(self._alias):
            if self._lasting and self._own.vendor == "postgresql":
                with self._own.cursor() as cursor:
                    cursor.execute(DURABLE_COMMIT)
            rows.filter(seq__range=(first, last), token__in=tokens).delete()

    def refuse(self, row: Row, reason: str) -> None:
        with self._rows() as rows:
            rows.filter(seq=row.seq, token=row.token).update(error=reason)

    def create(self) -> bool:
        raise ConfigError(
            f"In Django the table comes as a migration. {_how_to_create(self._alias)}"
        )

    def close(self) -> None:
        if self._own:
            self._own.close()

    @contextmanager
    def _rows(self) -> Iterator[Any]:
        if self._lasting and not self._own:
            # A pool is shared by all threads, and children would inherit it without its own.
            own = self._own = connections[self._alias] = connections.create_connection(self._alias)
            options = {k: v for k, v in own.settings_dict["OPTIONS"].items() if k != "pool"}
            own.settings_dict = own.settings_dict | {"OPTIONS": options, "AUTOCOMMIT": True}
        try:
            yield _model().objects.using(self._alias)
        except Error as error:
            if not (connection := connections[self._alias]).in_atomic_block:
                connection.close()  # it may be broken, and no request may end to renew it
            if says_table_is_missing(error.__cause__ or error):
                raise StoreError(_missing(self._alias)) from None
            words = " ".join(str(error).split())
            raise StoreError(f"{self.title}, which has the outbox, failed: {words:.500}") from None
        finally:
            if self._own:
                self._own.queries_log.clear()
                if self._own.vendor == "sqlite":  # its connections must not cross a fork
                    self.close()


class _Joined(Transaction):
    def __init__(self, alias: str) -> None:
        self._alias, self._connection = alias, connections[alias]
        self._blocks, self._thread = _own_blocks(self._connection), threading.get_ident()

    def insert(self, rows: Sequence[dict[str, Any]]) -> None:
        model = _model()
        try:
            model.objects.using(self._alias).bulk_create([model(**row) for row in rows], 1000)
        except Error as error:
            if says_table_is_missing(error.__cause__ or error):
                raise ConfigError(_missing(self._alias)) from None
            raise

    @property
    def is_open(self) -> bool:
        return bool(self._blocks) and self._blocks[0] in self._connection.atomic_blocks

    @property
    def is_callers(self) -> bool:
        return self._thread == threading.get_ident()

    def database(self, *, inside: bool) -> Database:
        return _Table(self._alias)


def _own_blocks(connection: Any) -> list[Any]:
    """The open `atomic` blocks, apart from those in which a TestCase wraps its tests."""
    return [block for block in connection.atomic_blocks if not block._from_testcase]


def _model() -> Any:
    """Late, since a backend is made when a task is defined, perhaps before the models are."""
    try:
        return apps.get_model("conqueue", "OutboxRow")
    except LookupError:
        raise ConfigError('OUTBOX needs "conqueue.contrib.django" in INSTALLED_APPS.') from None


def _how_to_create(alias: str) -> str:
    flag = "" if alias == "default" else f" --database {alias}"
    return f"Run `python manage.py migrate{flag}`."


def _missing(alias: str) -> str:
    return f"The database {alias!r} has no table {TABLE_NAME}. {_how_to_create(alias)}"
