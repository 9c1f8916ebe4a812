"""Holds the edits against the promises: the last is run, and a document's tasks take turns."""

import math
from itertools import combinations

from tests.chaos.evidence import Act
from tests.chaos.findings import Problem
from tests.chaos.named import NamedAudit, first_return


class DebounceAudit(NamedAudit):
    def __init__(self, evidence, timeline, found):
        super().__init__(evidence, timeline, found, evidence.document_runs)
        self._edits = evidence.edits
        self.ids = {edit.id for edits in self._edits.values() for edit in edits}

    def check(self):
        for name, edits in self._edits.items():
            listed = {one for one in {edit.id for edit in edits} if self._check_leftover(name, one)}
            self._check_last_edit(name, edits, listed)
            self._check_turns(name)
        self._count()

    def _check_last_edit(self, name, edits, listed):
        """A later edit whose add raised may have been stored all the same, in its place."""
        last = max((version for version, edit in enumerate(edits) if edit.accepted), default=None)
        if last is None or edits[last].id in listed:
            return
        runs = [run for run in self._runs.get(name, ()) if _version(run) >= last]
        if first_return(runs) == math.inf:
            self._report(Problem.EDIT, name, f"never had version {last} run to its end")

    def _check_turns(self, name):
        for earlier, later in combinations(self._runs.get(name, ()), 2):
            if any(map(self._timeline.may_have_lost_its_claim, (earlier, later))):
                continue
            if earlier.end and later.start < earlier.end:
                self._report(Problem.OVERLAP, name, f"had {earlier.id} and {later.id} run at once")
            elif 0 <= _version(later) < _version(earlier):
                self._report(Problem.ORDER, name, f"went back to version {_version(later)}")

    def _count(self):
        counts = self._found.counts
        ids = [edit.id for edits in self._edits.values() for edit in edits if edit.accepted]
        counts["documents"] = len(self._edits)
        counts["edits"] = len(ids)
        counts["edits merged"] = len(ids) - len(set(ids))


def _version(run):
    """-1 if it was killed before it could say."""
    return next((note.value for note in run.notes if note.act is Act.GOT), -1)
