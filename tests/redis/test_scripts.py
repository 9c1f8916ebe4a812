"""The assembled scripts are sound, and an error in one names its file."""

import graphlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from conqueue import Conqueue, StoreError
from conqueue.store.redis import access, scripts
from tests.support.settings import configuration

FILES = scripts.files()
PIECES = [name for name, file in FILES.items() if "/pieces/" in file.path]
LUACHECK = [
    *("luacheck", "--no-config", "--formatter", "plain", "--codes", "--no-max-line-length"),
    *("--std", "lua51", "--read-globals", "redis", "cjson", "KEYS", "ARGV"),
]


@pytest.fixture
def rewrite(monkeypatch):
    """Changes a Lua file for one test, and gives the place of the change."""

    def change(name, right, wrong):
        file, place = FILES[name], place_of(name, right)
        monkeypatch.setitem(FILES, name, file._replace(text=file.text.replace(right, wrong, 1)))
        scripts.script.cache_clear()
        return place

    yield change
    scripts.script.cache_clear()


def test_luacheck_finds_nothing(tmp_path):
    assert lint(tmp_path, scripts.names()) == []


@pytest.mark.parametrize(
    ("name", "right", "wrong", "complaint"),
    [
        ("wake", "publish(channel.upkeep, shard)", "publish(channel.upkeep, shart)", "'shart'"),
        ("add_records", "local sender,", "--use timers\nlocal sender,", "unused variable 'timers'"),
        ("add_records", "local entries, fields =", "local entries, fields, wake =", "'wake'"),
    ],
    ids=["a misspelt name", "an unused piece", "a shadowed piece"],
)
def test_luacheck_names_the_file_and_line(tmp_path, rewrite, name, right, wrong, complaint):
    place = rewrite(name, right, wrong)
    found = lint(tmp_path, ["add_records"])
    assert any(line.startswith(f"{place}: ") and complaint in line for line in found), found


def test_pieces_offer_exactly_what_other_files_use():
    offered = {(piece, name) for piece in PIECES for name in scripts.names_offered(piece)}
    used = {(user, piece, name) for user in FILES for piece, name in fields_used_by(user)}
    assert {use for use in used if use[1:] not in offered} == set()
    assert offered - {(piece, name) for user, piece, name in used if user != piece} == set()


def test_every_piece_is_used_and_none_in_a_circle():
    graph = {name: scripts.pieces_used(file.text) for name, file in FILES.items()}
    graph["first"] = [one for file in FILES.values() for one in scripts.first_pieces(file.text)]
    assert {piece for pieces in graph.values() for piece in pieces} == set(PIECES)
    graphlib.TopologicalSorter(graph).prepare()


def test_only_pieces_are_asked_whether_they_are_loaded():
    code = "".join(scripts.code_of(file.text) for file in FILES.values())
    assert set(re.findall(r"\bloaded\.(\w+)", code)) <= set(PIECES)


def test_no_two_files_have_one_name():
    paths = Path(scripts.__file__).with_name("lua").rglob("*.lua")
    assert sorted(path.stem for path in paths) == sorted([*scripts.names(), *PIECES, "prelude"])


def test_a_script_gets_only_the_prelude_that_it_mentions():
    assert b"cjson" not in scripts.script("add_records").source
    assert "TIME" not in access.commands_in(scripts.script("outbox").source.decode())


def test_each_line_is_located_in_its_file():
    by_path = {file.path: file.text.splitlines() for file in FILES.values()}
    assembled = scripts.script("add_records").source.decode().splitlines()
    seen = set()
    for number, line in enumerate(assembled, 1):
        if found := re.fullmatch(r"(\S+):(\d+)", scripts.locate("add_records", number)):
            original = by_path[found[1]][int(found[2]) - 1]
            assert line == original or re.search(r"--use|key\.|channel\.|[A-Z_]{4}", original)
            seen.add(found[1])
    assert {"prelude.lua", "common/pieces/wake.lua", "adding/add_records.lua"} <= seen


def test_a_command_that_fails_names_its_file_and_line(redis_server):
    redis_server.call("SET", "conqueue#sleepers:jobs", "no set")
    place = place_of("wake", '"SPOP"')
    with pytest.raises(StoreError, match=rf"WRONGTYPE .* \(at {place}\)"):
        Conqueue(configuration(REDIS_URL=redis_server.url)).client().add_task("jobs", 1)


def test_a_fault_in_lua_names_its_file_and_line(redis_server, rewrite):
    place = rewrite("add_records", "local header, sub = NOW", "local header, sub = NOW.x.y")
    with pytest.raises(StoreError, match=rf"attempt to index .* \(at {place}\)") as raised:
        Conqueue(configuration(REDIS_URL=redis_server.url)).client().add_task("jobs", 1)
    assert "user_script" not in str(raised.value)


def place_of(name, text):
    file = FILES[name]
    line = file.text[: file.text.index(text)].count("\n") + 1
    return f"{file.path}:{line}"


def fields_used_by(name):
    code = re.sub(r'use\("(\w+)"\)', r"\1", scripts.code_of(FILES[name].text))
    in_reach = {name, *scripts.pieces_used(FILES[name].text)} & set(PIECES)
    fields = re.findall(r"(?<![\w.])(\w+)\.(\w+)", code.replace("..", " "))
    return [(piece, field) for piece, field in fields if piece in in_reach]


def lint(folder, names):
    assert shutil.which("luacheck"), "Install luacheck, or run tools/test, which does."
    for name in names:
        (folder / name).write_bytes(scripts.script(name).source)
    done = subprocess.run([*LUACHECK, "--", *names], cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, 1, 2), done.stdout + done.stderr  # 1 and 2 are for findings
    found = set()
    for warning in done.stdout.splitlines():
        name, line, _, complaint = warning.split(":", 3)
        place = scripts.locate(name, int(line))
        if not is_unused_by_design(place, complaint):
            found.add(f"{place}:{complaint}")
    return sorted(found)


def is_unused_by_design(place, complaint):
    """A prelude's paragraph comes whole, and even_when_full is used for what it does."""
    shared = place.startswith("prelude.lua") or "'prefix'" in complaint
    return "(W211)" in complaint and (shared or "'even_when_full'" in complaint)
