"""Packs reports for pieces/settle.lua, in portions that one call can carry."""

import re
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

from conqueue.lib.outcomes import Outcome, Report, id_in
from conqueue.store.redis import layout
from conqueue.store.redis.connection.link import Call
from conqueue.store.redis.connection.servers import Argument

# Some hosts allow only 3,999 arguments. A result line may need one, and any other outcome four,
# but that also costs Redis about as much time as twelve lines.
_MAX_WEIGHT, _OUTCOME_WEIGHT = 3000, 12
_MAX_BYTES = 1024 * 1024

_ENTRY = itemgetter(slice(layout.ENTRY_BYTES))
# Neighbouring entries of one bucket. It finds them faster than a loop over the lines could.
_REST = b".{%d}" % (layout.ENTRY_BYTES - layout.BUCKET_BYTES)
_RUN = re.compile(rb"(.{%d})%b(?:\1%b)*" % (layout.BUCKET_BYTES, _REST, _REST), re.DOTALL)


def portion(reports: Sequence[Report]) -> tuple[list[Report], list[Report]]:
    """What one call should carry, and the rest. One report may be split between the two."""
    weight = size = 0
    for index, report in enumerate(reports):
        weight += 2 + len(report.results)
        size += len(report.results) and len(report.results) * len(report.results[-1])
        if index and (weight > _MAX_WEIGHT or size > _MAX_BYTES):
            return list(reports[:index]), list(reports[index:])
        for count, outcome in enumerate(report.outcomes):
            # Tasks that are handed back stay together, to keep their order.
            if outcome.verb == "hand_back":
                continue
            weight, size = weight + _OUTCOME_WEIGHT, size + len(outcome.body)
            is_first = not (index or count or report.results)
            if (weight > _MAX_WEIGHT or size > _MAX_BYTES) and not is_first:
                now = report.with_only(report.results, report.outcomes[:count])
                later = report.with_only([], report.outcomes[count:])
                return [*reports[:index], now], [later, *reports[index + 1 :]]
    return list(reports), []


def pack(reports: Sequence[Report]) -> tuple[list[dict[str, object]], list[Argument]]:
    """A header for each report, and the arguments in the order in which the script reads them."""
    headers: list[dict[str, object]] = []
    arguments: list[Argument] = []
    for report in reports:
        small = [one for one in report.results if len(one) < 560 and one[29:30] == b"\4"]
        lines = [line.replace(b"\4", b"") for line in small]
        entries, buckets = _entries_and_buckets(lines)
        ended = [outcome for outcome in report.outcomes if outcome.verb != "hand_back"]
        for line in {*report.results} - {*small}:
            ended.append(Outcome(id_in(line), "succeed", report.result_ttl_ms, line[:-1]))
        arguments.append(entries)
        arguments.append("".join(f"\1{o.id}" for o in report.outcomes if o.verb == "hand_back"))
        arguments += buckets
        for task_id, verb, ms, body in ended:
            arguments += (f"\1{task_id}", verb, ms, body.rpartition(b"\4")[2])
        headers.append(
            {
                "lease": report.lease,
                "claim": int(report.claim.split("/")[1]),
                "ttl_ms": report.result_ttl_ms,
                "buckets": len(buckets),
                "outcomes": len(ended),
                "added_ms": _middle_added_ms(lines),
            }
        )
    return headers, arguments


def settling(shard: int, settled: Sequence[Report], **inputs: object) -> Call:
    """A call of settle.lua."""
    headers, arguments = pack(settled)
    return Call(shard, "settle", {"reports": headers, "releases": [], **inputs}, arguments)


def _entries_and_buckets(lines: list[bytes]) -> tuple[bytes, list[bytes]]:
    entries = b"".join(map(_ENTRY, lines))
    buckets: dict[bytes, list[bytes]] = defaultdict(list)
    start = 0
    for run in _RUN.finditer(entries):
        end = run.end() // layout.ENTRY_BYTES
        buckets[run[1]] += lines[start:end]
        start = end
    return entries, [b"".join(own) for own in buckets.values()]


def _middle_added_ms(lines: list[bytes]) -> int:
    """One task's wait stands for its batch's in the histogram."""
    added = lines[len(lines) // 2][layout.ENTRY_BYTES :][: layout.KIND_AT] if lines else b""
    return int(added) if added.isdigit() else 0
