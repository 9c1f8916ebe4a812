"""The producer of edits. Each document gets only a few, so that there are many last ones."""

import itertools
import random
import threading

from conqueue import StoreError
from tests.chaos.debounce.handlers import reindex
from tests.chaos.evidence import Edit

_OPEN_DOCUMENTS = 5
_GAP_SECONDS = 0.05  # between edits, of any of them
_LAST_SHARE = 0.2
_DEBOUNCES = (0.1, (0.2, 0.6))


class Editor:
    """`edits` has, by document, all that it tried to add. An edit's place is its version."""

    def __init__(self, client, seed):
        self.edits = {}
        self._client = client
        self._chance = random.Random(seed)
        self._done = threading.Event()

    def run(self):
        """Until `stop`."""
        names = (f"document {number}" for number in itertools.count())
        documents = list(itertools.islice(names, _OPEN_DOCUMENTS))
        while not self._done.wait(_GAP_SECONDS):
            place = self._chance.randrange(_OPEN_DOCUMENTS)
            self._edit(documents[place], _DEBOUNCES[place % len(_DEBOUNCES)])
            if self._chance.random() < _LAST_SHARE:
                documents[place] = next(names)

    def stop(self):
        self._done.set()

    def _edit(self, document, debounce):
        edits = self.edits.setdefault(document, [])
        options = {"unique": document, "debounce": debounce}
        try:
            edits.append(Edit(self._client.enqueue(reindex, (document, len(edits)), **options).id))
        except StoreError as error:
            edits.append(Edit(next(iter(error.unsure), None), accepted=False))
