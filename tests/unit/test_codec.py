import enum
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conqueue import PayloadError
from conqueue.lib import codec

LIMIT = 1024 * 1024
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=15,
)


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


@settings(derandomize=True, deadline=None)
@given(json_values)
def test_what_goes_in_comes_out_equal_on_one_line(value):
    encoded = codec.encode(value, LIMIT)
    assert repr(codec.decode(encoded)) == repr(value)
    assert not re.search(rb"[\x00-\x1f]", encoded)


class Colour(enum.StrEnum):
    RED = "red"


class Markup(str):
    pass


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((1, (2,)), [1, [2]]),
        (-(10**400), -(10**400)),
        ({Markup("k"): Markup("v")}, {"k": "v"}),
        ([Colour.RED], ["red"]),
        (nested(200), nested(200)),
        ([[]] * 1000, [[]] * 1000),
    ],
    ids=["tuple", "long integer", "str subclass", "str enum", "deepest", "wide"],
)
def test_equal_values_pass(value, expected):
    assert codec.decode(codec.encode(value, LIMIT)) == expected


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ({"a": [0, float("nan")]}, "data['a'][1] is NaN"),
        (float("inf"), "data is infinite"),
        ({"a": {1: 2}}, "data['a'] has the key 1"),
        ({"at": datetime.now(UTC)}, "data['at'] is of type datetime"),
        ([b"bytes"], "data[0] is of type bytes"),
        ([Decimal(1)], "data[0] is of type Decimal"),
        ({1, 2}, "data is of type set"),
        ([object()], "data[0] is of type object"),
        (["\udcff"], "data[0] is a string with a lone surrogate"),
        (nested(201), "nested over 200 deep"),
        (nested(100_000), "nested over 200 deep"),
        ("x" * LIMIT, "MAX_PAYLOAD_BYTES"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_values_that_would_change_are_refused_by_place(value, complaint):
    with pytest.raises(PayloadError, match=re.escape(complaint)):
        codec.encode(value, LIMIT)


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(PayloadError, match="contains itself"):
        codec.encode(loop, LIMIT)


def test_foreign_json_may_have_a_bom_and_line_ends():
    assert codec.decode_foreign(b'\xef\xbb\xbf{"a":\r\n 1}\r\n', LIMIT, "It") == {"a": 1}
