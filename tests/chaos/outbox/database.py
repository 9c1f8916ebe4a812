"""The shops' database. Its table of orders is the truth about which transactions committed."""

import sqlalchemy as sa

from conqueue import outbox
from tests.chaos.evidence import Order
from tests.support.postgres import PostgresServer

orders = sa.Table(
    "orders",
    sa.MetaData(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, nullable=False),  # as `enqueue` returned it
    sa.Column("follows", sa.Text),  # the order before it, of its key and its transaction
)


class Database(PostgresServer):
    def __enter__(self):
        super().__enter__()
        self.outbox_url = self.url().replace("postgresql:", "postgresql+psycopg:")
        self._engine = sa.create_engine(self.outbox_url, poolclass=sa.NullPool)
        outbox.metadata.create_all(self._engine)
        orders.create(self._engine)
        return self

    def read_orders(self):
        return {row.name: Order(row.id, row.follows) for row in self._all(orders)}

    def read_outbox(self):
        """By task id, why each row was refused, or None if it only waits."""
        return {row.task_id: row.error for row in self._all(outbox.table)}

    def _all(self, table):
        with self._engine.connect() as connection:
            return connection.execute(table.select()).all()
