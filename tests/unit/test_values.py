"""A value means in a task what it means in a direct call, as an argument and as a result."""

import dataclasses
import enum
import json
import re
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, RootModel

from conqueue import Conqueue, PayloadError
from conqueue.lib.typed.signature import Signature
from conqueue.testing import drain, in_memory

T = TypeVar("T")
BERLIN = ZoneInfo("Europe/Berlin")
REPEATED = datetime(2027, 10, 31, 2, 30)
quickly = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def signature_for(annotation):
    def work(value): ...

    work.__annotations__ = {"value": annotation, "return": annotation}
    return Signature(work)


def stored(annotation, value):
    (plain,), _ = signature_for(annotation).arguments_to_json([value], {})
    return json.loads(json.dumps(plain))


def read(annotation, plain):
    signature_for(annotation).convert_from_json(args := [plain], {})
    return args[0]


def assert_carried(annotation, value):
    signature = signature_for(annotation)
    result = signature.result_from_json(json.loads(json.dumps(signature.result_to_json(value))))
    assert meaning(read(annotation, stored(annotation, value))) == meaning(value) == meaning(result)


def meaning(value):
    """All that a task could notice, but for the name of a time zone."""
    if isinstance(value, BaseModel):
        return type(value), sorted(value.model_fields_set), meaning(dict(value))
    if dataclasses.is_dataclass(value):
        return type(value), meaning(vars(value))
    if isinstance(value, msgspec.Struct):
        return type(value), meaning(msgspec.structs.asdict(value))
    if isinstance(value, dict):
        return sorted(((meaning(key), meaning(item)) for key, item in value.items()), key=repr)
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(meaning, value), key=repr)
    if isinstance(value, list | tuple | deque):
        return type(value), [meaning(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(), value.tzinfo is None and value.fold
    return type(value), value


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Patch(BaseModel):
    name: str | None = None
    size: int = 3
    id: UUID = Field(default_factory=uuid4)
    tags: list[str] = []
    sent_at: datetime = Field(default_factory=lambda: datetime.now(UTC), alias="sentAt")


class Tag(BaseModel, frozen=True):
    name: str
    colour: str = "red"
    id: UUID = Field(default_factory=uuid4)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    lives: int = 1


class Open(BaseModel, extra="allow"):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] = Cat(lives=2)
    inner: "Open | None" = None


class Patches(RootModel[list[Patch]]):
    root: list[Patch] = Field(default_factory=lambda: [Patch(size=1)])


class Box(BaseModel, Generic[T]):
    held: T


@dataclass
class Plain(Generic[T]):
    held: T


class Pair(NamedTuple):
    patch: Patch
    day: date


class Keyed(TypedDict):
    patch: Patch


class Renamed(msgspec.Struct, rename="camel"):
    the_patch: Patch


@pydantic.dataclasses.dataclass
class Checked:
    patch: Patch
    count: int = Field(default=1, ge=0)


@pydantic.dataclasses.dataclass
class Link:
    url: pydantic.HttpUrl | None = Field(default=None)


@pydantic.dataclasses.dataclass
class Blob:
    data: bytes = b""
    tags: list[str] = Field(default_factory=list)


def models(cls, **fields):
    return st.fixed_dictionaries({}, optional=fields).map(lambda given: cls(**given))


text = st.text('aé"\\\n[', max_size=3)
zones = st.sampled_from([None, UTC, BERLIN, ZoneInfo("Australia/Lord_Howe")])
moments = st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1), timezones=zones) | st.builds(
    REPEATED.replace, tzinfo=zones, fold=st.sampled_from([0, 1])
)
patches = models(Patch, name=st.none() | text, size=st.just(3), id=st.uuids(), sentAt=moments)
pets = models(Cat, lives=st.just(1)) | models(Dog, kind=st.just("dog"))
HASHABLE = {
    int: st.integers(),
    str: text,
    UUID: st.uuids(),
    date: st.dates(),
    datetime: moments,
    Level: st.sampled_from(Level),
}
EVERY = HASHABLE | {
    bool: st.booleans(),
    float: st.floats(allow_nan=False, allow_infinity=False),
    bytes: text.map(str.encode),
    time: st.times(),
    timedelta: st.timedeltas(timedelta(days=-9999), timedelta(days=9999)),
    Decimal: st.decimals(allow_nan=False, allow_infinity=False),
    PurePosixPath: text.map(PurePosixPath),
    Patch: patches,
    Patch | None: patches | st.none(),
    Cat | Dog: pets,
    Open: models(Open, pet=pets, other=text, inner=models(Open, pet=pets)),
    Patches: models(Patches, root=st.lists(patches, max_size=2)),
    frozenset[Tag]: st.frozensets(st.builds(Tag, name=text), max_size=4),
    Pair: st.builds(Pair, patches, st.dates()),
    Checked: st.builds(Checked, patches, st.integers(0)),
}


def holders(annotation, values):
    few = st.lists(values, max_size=2)
    yield annotation, values
    yield list[annotation], few
    yield tuple[annotation, ...], few.map(tuple)
    yield dict[str, annotation], st.dictionaries(text, values, max_size=2)
    yield Box[annotation], values.map(lambda value: Box[annotation](held=value))
    yield list[Box[list[annotation]]], few.map(lambda some: [Box[list[annotation]](held=some)])
    if annotation in HASHABLE:
        keyed = st.dictionaries(values, values, max_size=2)
        yield set[annotation], few.map(set)
        yield dict[annotation, annotation], keyed
        boxed = Box[dict[annotation, annotation]]
        yield boxed, keyed.map(lambda value: boxed(held=value))
    yield Plain[annotation], values.map(Plain)


@pytest.mark.parametrize("annotation", EVERY, ids=str)
def test_every_type_arrives_as_it_was_in_every_holder(annotation):
    holder_types, strategies = zip(*holders(annotation, EVERY[annotation]), strict=True)

    @quickly
    @given(st.tuples(*strategies))
    def check(values):
        for holder, value in zip(holder_types, values, strict=True):
            assert_carried(holder, value)

    check()


class Loose(BaseModel):
    """Its defaults would not pass its own validation, or would be changed by it."""

    kind: Literal["loose"] = "loose"
    name: str = None
    limit: float = float("nan")
    code: Annotated[str, pydantic.AfterValidator(str.upper)] = "none"
    secret: pydantic.SecretStr = pydantic.SecretStr("default")
    id: UUID = Field(default_factory=uuid4)


class Left(BaseModel, extra="forbid"):
    left: int | None = None


class Right(BaseModel, extra="forbid"):
    right: int | None = None


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    when: datetime
    ids: tuple[UUID, ...] = ()


class Money(BaseModel):
    cents: int
    currency: str = "EUR"

    @pydantic.model_serializer
    def write(self):
        return f"{self.cents} {self.currency}"

    @pydantic.model_validator(mode="before")
    @classmethod
    def parse(cls, given):
        if isinstance(given, str):
            return dict(zip(["cents", "currency"], given.split(), strict=True))
        return given


@dataclass(eq=False)
class Report:
    counts: dict
    anything: Any = None


def with_changed_default():
    patch = Patch()
    patch.tags.append("added in place")
    return patch


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Patch, with_changed_default()),
        (Patch, Patch().model_copy(update={"size": 4})),
        (Patch, Patch.model_construct({"size"}, name="not counted as set", size=1)),
        (Loose, Loose()),
        (Link, Link("https://example.org")),
        (Link | Cat, Link()),
        (Box[Left | Right], Box[Left | Right](held=Right())),
        (Strict, Strict(when=REPEATED.replace(fold=1), ids=(uuid4(),))),
        (Box[Money], Box[Money](held=Money(cents=5))),
        (Box[deque[Tag]], Box[deque[Tag]](held=deque([Tag(name="a")]))),
        (RootModel[dict[str, Patch]], RootModel[dict[str, Patch]]({"a": Patch()})),
        (RootModel[Patch], RootModel[Patch](Patch())),
        (Keyed, Keyed(patch=Patch())),
        (Renamed, Renamed(Patch())),
        (list[Report], [Report({"$unset": {"a": 1}})]),
    ],
)
def test_unusual_values_arrive_too(annotation, value):
    assert_carried(annotation, value)


class Kitten(Cat): ...


@dataclass(eq=False)
class Summary(Report): ...


class Private(BaseModel):
    hidden: int = Field(default=0, exclude=True)
    _cache: int = 0


def with_private():
    model = Private()
    model._cache = 1
    return model


@pytest.mark.parametrize(
    ("annotation", "value", "complaint"),
    [
        (Report, Report({7: 1}), "value.counts would not come back equal: its key 7"),
        (list[Report], [Report({"a": {7: 1}})], "value[0].counts['a'] would not come back equal"),
        (Box[dict], Box[dict](held={7: 1}), "value.held would not come back equal: its key 7"),
        (
            Report,
            Report({}, uuid4()),
            "value.anything would not come back equal: it is of type UUID",
        ),
        (Report, Report({}, [object()]), "value.anything[0]: object cannot be stored"),
        (Report, Report({}, Patch()), "value.anything would not come back equal"),
        (Report, Report({"a": float("inf")}), "value['counts']['a'] is infinite"),
        (Report, Report({"conqueue.unset": []}), "value.counts would not come back equal"),
        (Report, Summary({}), "it is of type Summary, and would arrive as Report"),
        (Cat, Kitten(), "it is of type Kitten, and would arrive as Cat"),
        (list[Cat], (Kitten(),), "would not come back equal"),
        (list[Report], (Report({7: 1}),), "would not come back equal"),
        (Report, {"counts": {7: 1}, "anything": None}, "would not come back equal"),
        (Box[Cat], Box[Cat](held=Kitten()), "value.held would not come back equal"),
        (Private, Private(hidden=1), "value.hidden would not come back equal"),
        (Private, Private(hidden=0), "value.hidden would not come back equal: whether it was set"),
        (Private, with_private(), "value._cache would not come back equal"),
        (time, time(9, tzinfo=BERLIN), "would not come back equal"),
        (Report | Plain, Report({}), "because its annotation"),
        (Cat | dict, Cat(), "because its annotation"),
    ],
)
def test_what_would_change_is_refused_with_its_place(annotation, value, complaint):
    with pytest.raises(PayloadError, match=re.escape(complaint)):
        stored(annotation, value)


def test_a_value_of_another_type_is_converted():
    one = uuid4()
    assert read(UUID, stored(UUID, str(one))) == one
    assert read(list[Cat], stored(list[Cat], (Cat(),)))[0].model_fields_set == set()
    assert read(Left, stored(Left, {})) == Left()
    assert read(Box[list[UUID]], stored(Box[list[UUID]], {"held": [str(one)]})).held == [one]


def test_stored_json_has_marks_only_where_it_needs_them():
    assert stored(Left, Left()) == {}
    assert stored(Left, Left(left=None)) == {"left": None}
    assert stored(Cat, Cat(lives=2)) == {"kind": "cat", "lives": 2, "conqueue.unset": ["kind"]}
    assert stored(datetime, REPEATED.replace(fold=1)) == "2027-10-31T02:30:00[fold=1]"
    assert stored(datetime, REPEATED.replace(fold=1, tzinfo=BERLIN)) == "2027-10-31T02:30:00+01:00"


def test_json_without_marks_is_read_as_it_stands():
    assert read(Patch, {"name": None, "size": 3}).model_fields_set == {"name", "size"}
    assert read(Patch, {"sentAt": "2030-01-01T00:00:00"}).sent_at == datetime(2030, 1, 1)
    assert read(list[Link], [{}]) == [Link()]
    assert read(list[Blob], [{}]) == [Blob()]
    assert read(Blob, {"data": "/w==", "tags": []}) == Blob(b"\xff", [])


def test_a_partial_update_stays_partial_through_a_worker():
    with in_memory(Conqueue()) as app:

        @app.task
        def echo(patch: Patch) -> tuple[Patch, list[str]]:
            return patch, sorted(patch.model_fields_set)

        task = echo.enqueue(patch := Patch(name="new"))
        drain(app)
        assert meaning(task.result()) == meaning((patch, ["name"]))


class Row(msgspec.Struct, array_like=True, tag=True):
    number: int
    cat: Cat


def test_a_model_keeps_its_unset_fields_in_a_struct_that_is_an_array():
    assert_carried(Row, Row(1, Cat(lives=2)))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Counter[int], Counter([1, 1, 2])),
        (OrderedDict[str, UUID], OrderedDict(b=uuid4(), a=uuid4())),
        (defaultdict[str, list[int]], defaultdict(list, a=[1])),
    ],
)
def test_the_other_dicts_keep_their_class(annotation, value):
    assert repr(read(annotation, stored(annotation, value))) == repr(value)


def test_a_defaultdict_whose_factory_would_change_is_refused():
    with pytest.raises(PayloadError, match="default_factory"):
        stored(defaultdict[str, int], defaultdict(lambda: 1))
