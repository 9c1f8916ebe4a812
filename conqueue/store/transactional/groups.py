"""A group counts its members. It lists the unfinished ones, so that a cancel can reach them."""

from conqueue.lib.codec import dump
from conqueue.lib.exceptions import group_refusal
from conqueue.lib.outcomes import describe_error
from conqueue.lib.records import ENDED, Status
from conqueue.store.records import GROUP, GroupRecord, TaskRecord, read_error
from conqueue.store.transactional.work import Work, digest


def create(work: Work, group_id: str, open_ms: int, ttl_ms: int) -> None:
    group = TaskRecord(id=group_id, kind=GROUP, status="waiting", added_ms=work.now)
    group.group, group.place = GroupRecord(ttl_ms, open_ms), work.new_place()
    stay_open(work, group)


def refusal(group: TaskRecord | None) -> str | None:
    """Why it takes no more members, if it does not."""
    if not (group and group.group):
        return "unknown"
    if group.status in ENDED:
        return group.status
    return "cancelled" if group.group.stopped == "cancelled" else None


def admitting(work: Work, group_id: str) -> TaskRecord:
    """Raises GroupEnded or TaskNotFound."""
    if (reason := refusal(group := work.task(group_id))) or not group:
        raise group_refusal(group_id, reason or "unknown")
    return group


def stay_open(work: Work, group: TaskRecord) -> None:
    if group.group and group.group.open_ms is not None:
        group.due_ms = work.now + group.group.open_ms
        work.save(group)


def unique_note(group_id: str, queue: str, key: str | None, unique: str) -> str:
    """It has the id of the member with that string, until the group ends."""
    return f"seen {group_id} {digest(queue, key or '', unique)}"


def count_in(work: Work, member: TaskRecord, *, is_retried: bool = False) -> None:
    group = work.task(member.member_of or "")
    if group and group.group and not refusal(group):
        work.put(f"member {group.id} {member.id}", True)
        if is_retried:
            group.group.ended["failed"] = group.group.ended.get("failed", 0) - 1
        else:
            group.group.added += 1
        work.save(group)


def count_out(work: Work, member: TaskRecord) -> None:
    """It has ended."""
    name, group = f"member {member.member_of} {member.id}", work.task(member.member_of or "")
    if group and group.group and work.get(name, bool):
        work.put(name, None)
        group.group.ended[member.status] = group.group.ended.get(member.status, 0) + 1
        _end_if_done(work, group, group.group)


def is_dropped(work: Work, member: TaskRecord) -> bool:
    """Cancelling many members takes a while, so meanwhile claims drop those that they meet."""
    group = work.task(member.member_of) if member.member_of else None
    return bool(group and group.status == "waiting" and refusal(group))


def close(work: Work, group_id: str) -> bool:
    """False if it had stayed open for too long."""
    group = work.task(group_id)
    if not (group and group.group):
        return True
    _close(work, group, group.group)
    return group.group.stopped != "abandoned"


def abandon(work: Work, group: TaskRecord, record: GroupRecord) -> None:
    record.stopped = "abandoned"
    _close(work, group, record)


def cancel(work: Work, group: TaskRecord, record: GroupRecord) -> bool:
    if refusal(group):
        return False
    record.stopped = "cancelled"
    work.chores.append(("cancel_each", f"member {group.id} ", ""))
    _close(work, group, record)
    return True


def _close(work: Work, group: TaskRecord, record: GroupRecord) -> None:
    record.open_ms = group.due_ms = None
    if group.status not in ENDED:
        _end_if_done(work, group, record)


def _end_if_done(work: Work, group: TaskRecord, record: GroupRecord) -> None:
    stats = record.stats(group.status)
    if record.open_ms is None and not stats.unfinished:
        group.status, group.ended_ms = _last_status(record, stats.succeeded), work.now
        if group.status == "failed":
            others = stats.added - stats.succeeded
            reason = (
                "It was not closed within its open_for, so its producer may have died."
                if record.stopped
                else f"{others} of its {stats.added} members did not succeed."
            )
            group.errors = [read_error(describe_error("GroupFailed", reason), 0, work.now, None)]
        group.result = dump({name: getattr(stats, name) for name in ("added", *sorted(ENDED))})
        group.alarm_ms = work.now + record.ttl_ms
        work.chores.append(("clear", f"seen {group.id} "))
        work.tell_dependents(group)
    work.save(group)


def _last_status(record: GroupRecord, succeeded: int) -> Status:
    if record.stopped == "cancelled":
        return "cancelled"
    return "failed" if record.stopped or succeeded < record.added else "succeeded"
