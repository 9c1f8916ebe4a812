"""The shops of a run. When one is killed, a successor takes its place."""

import json
import threading

from tests.chaos.evidence import Transaction
from tests.chaos.fleet import environment_for
from tests.support.process import Process

SHOPS = 2


class Shops:
    """`problems` has those that exited by themselves."""

    def __init__(self, store, database, folder, python_path, seed):
        self.problems = []
        self._stores = {"settings": store.settings, "outbox_url": database.outbox_url}
        self._folder, self._python_path, self._seed = folder, python_path, seed
        self._current, self._all = [], []
        self._lock = threading.Lock()

    def __enter__(self):
        self._current = [self._start() for _ in range(SHOPS)]
        return self

    def __exit__(self, *exception):
        for shop in self._current:
            self._kill(shop)

    def replace(self, place):
        with self._lock:
            self._kill(self._current[place])
            self._current[place] = self._start()

    def read_transactions(self):
        lines = [line for shop in self._all for line in shop.output.splitlines()]
        return [Transaction(*json.loads(line)) for line in lines if line.startswith("[")]

    def _start(self):
        name = f"shop-{len(self._all) + 1}"
        order = {"name": name, "seed": 1000 * self._seed + 10 * len(self._all), **self._stores}
        arguments = ["-m", "tests.chaos.outbox.shop_script", json.dumps(order)]
        environment = environment_for(name, self._python_path)
        self._all.append(shop := Process(arguments, folder=self._folder, environment=environment))
        return shop

    def _kill(self, shop):
        had_exited = not shop.is_running()
        shop.kill_all()
        if had_exited:
            self.problems.append(f"a shop had exited by itself: {shop.output[-1000:]}")
