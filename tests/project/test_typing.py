"""Type checkers see through `@app.task`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SOURCE = """\
from typing import assert_type
from uuid import uuid4
from conqueue import BaseConfig, Conqueue, Task, current_task

app = Conqueue(REDIS_URL="redis://host", CONCURRENCY=20, RETRY_BEHAVIOUR=(True, 3))
Conqueue(BaseConfig, TASK_TIMEOUT=None, QUEUES={"feeds": {"retries": 1}})
Conqueue(CONCURENCY=20)  # wrong
Conqueue(CONCURRENCY=[20])  # wrong

@app.task(queue="feeds", retries=3)
def fetch(url: str, limit: int = 1) -> list[str]: return [url] * limit

@app.task
async def size(url: str) -> int: return len(url)

assert_type(fetch("a"), list[str])
assert_type(fetch.options(delay=1).enqueue("a", limit=2), Task[list[str]])
assert_type(size.enqueue("a").result(), int)
fetch.enqueue(1)  # wrong
fetch.options(delay=1).enqueue("a", lmit=2)  # wrong
fetch.options(dealy=1)  # wrong
size.enqueue()  # wrong
fetch.options(key=7, unique=uuid4(), task_id=uuid4(), depends_on=[7, uuid4()])
app.client().get_task(uuid4()), app.client().handle(7), app.async_client().handle(7)
fetch.options(key=7.5)  # wrong
fetch.delay("a")  # wrong
fetch.enqueue("a").get()  # wrong

@app.batch(size=500)
def save(rows: list[str]) -> list[int]: return [len(row) for row in rows]

@app.batch(queue="mixed")
def check(rows: list[str]) -> list[int | Exception]: return [1, ValueError()]

@app.batch()
async def drop(rows: list[str]) -> None: ...

assert_type(save.options(priority=3, unique=lambda row: row).enqueue("a"), Task[int])
assert_type(check.enqueue_many(["a"]), list[Task[int]])
assert_type(drop.enqueue("a"), Task[None])
save.enqueue(["a"])  # wrong
save.options(priority="high")  # wrong
app.client().add_tasks("feeds", ["a"], unique=str, debounce=(2, 30))
app.client().add_tasks("feeds", ["a"], unique="a")  # wrong

me = current_task()
assert_type(me.join([me.spawn("save", save, "a")]), list[int])
assert_type(me.step("fetch", fetch, "a", limit=2), list[str])
assert_type(me.join([me.spawn("size", size.options(delay=1), "a")]), list[int])
assert_type(me.join([me.spawn("size", size, "a")], allow_failure=True), list[int | Exception])
me.step("fetch", fetch, 1)  # wrong
me.spawn("fetch", fetch, 1)  # wrong
fetch.options(group=me.group, depends_on=[app.client().group()])

async def main() -> None:
    assert_type(await me.astep("main", main), None)
    assert_type(await me.ajoin([await me.aspawn("size", size, "a")]), list[int])
    async with app.async_client().group() as group:
        assert_type((await group.stats()).added, int)
    assert_type(await (await fetch.aenqueue("a")).result(), list[str])
    task = await app.async_client().add_task("feeds", 1, delay=2)
    assert_type(await task.cancel(), bool)
    await app.async_client().add_task(1)  # wrong
"""


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--cache-dir=cache"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda c: c[0],
)
def test_exactly_the_wrong_calls_are_reported(tmp_path, checker):
    (tmp_path / "calls.py").write_text(SOURCE)
    (tmp_path / "conqueue").symlink_to(ROOT / "conqueue")
    command = [sys.executable, "-m", *checker, "calls.py"]
    if checker[0] == "mypy":
        command.append("--follow-imports=silent")
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    reported = {int(line) for line in re.findall(r"calls.py:(\d+):(?:\d+ -)? error", output)}
    wrong = {number for number, line in enumerate(SOURCE.splitlines(), 1) if "# wrong" in line}
    assert reported == wrong, output
