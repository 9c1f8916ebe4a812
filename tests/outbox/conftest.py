"""Every test runs on PostgreSQL and on SQLite, unless it asks for one."""

import pytest
import sqlalchemy as sa

from conqueue import Conqueue
from conqueue.outbox import metadata
from conqueue.outbox.relaying import Mover
from conqueue.testing.contract.driver import store_of
from tests.support.settings import configuration

only_postgres = pytest.mark.parametrize("outbox_url", ["postgresql"], indirect=True)
only_sqlite = pytest.mark.parametrize("outbox_url", ["sqlite"], indirect=True)
on_every_store = pytest.mark.parametrize(
    "store_url", ["redis_server", "cluster", "sqlite_file"], indirect=True
)


@pytest.fixture(params=["postgresql", "sqlite"])
def outbox_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/shop.db"
    return request.getfixturevalue("database_url").replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def engine(outbox_url):
    metadata.create_all(engine := sa.create_engine(outbox_url))
    yield engine
    engine.dispose()


@pytest.fixture
def app(store_url, outbox_url):
    return Conqueue(configuration(REDIS_URL=store_url, OUTBOX_URL=outbox_url))


@pytest.fixture
def client(app):
    return app.client()


@pytest.fixture
def new_mover(app, engine):
    """A worker's relay, for the test to turn by hand. `told` has what it would log."""

    def make():
        database, told = app._backend.outbox.open(store_of(app), lasting=False), []
        mover = Mover(store_of(app), database, lambda row, why: told.append((row.task_id, why)))
        mover.told, mover.database = told, database
        return mover

    return make


@pytest.fixture
def relay(new_mover):
    mover = new_mover()

    def run():
        while mover.move():
            pass
        return mover

    return run


def rows_in(engine):
    with engine.connect() as connection:
        return connection.execute(metadata.tables["conqueue_outbox"].select()).all()
