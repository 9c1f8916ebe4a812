"""Ties new tasks to their parents. lua/pieces/dependencies.lua tells the whole story."""

from collections.abc import Sequence

from conqueue.lib.exceptions import TaskNotFound
from conqueue.store.link import Link

_CHUNK = 250


def expect(link: Link, parents: Sequence[str]) -> bytes:
    """Check that the parents exist, and keep them for a minute. Returns "SHARD ID" lines."""
    found: dict[str, int] = {}
    for shard in range(len(link.topology.bases)) if parents else ():
        missing = [parent for parent in dict.fromkeys(parents) if parent not in found]
        for start in range(0, len(missing), _CHUNK):
            present = link.run(shard, "expect", ids=missing[start : start + _CHUNK])
            found.update(dict.fromkeys(map(bytes.decode, present), shard))
    for parent in parents:
        if parent not in found:
            raise TaskNotFound(
                f"depends_on names {parent!r}, which is unknown or whose result is gone."
            )
    return "".join(f"{found[parent]} {parent}\n" for parent in parents).encode()


def run_chores(link: Link, shard: int, steps: int) -> None:
    """Do about that many steps now, so that parents are held even while no worker runs."""
    for _ in range(steps // 100 + 20):
        if link.run(shard, "chores") == b"done":
            return


def read_parents(lines: bytes) -> list[str]:
    return [line.partition(" ")[2] for line in lines.decode().split("\n")[:-1]]
