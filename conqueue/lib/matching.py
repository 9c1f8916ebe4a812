"""What it means for a search's text to be in a task."""

import re
from collections.abc import Iterator

from conqueue.lib import values

MAX_CHARACTERS = 500
# Whatever may stand between a name and its value, in JSON, a call or a sentence.
_BETWEEN = r"""[\s"'\u201c-\u201e:=,#\\]"""
_GAP = rf"(?:\\[nrt]|{_BETWEEN})+"  # JSON spells out a line break or a tab
_ID = "(?:_id|(?-i:Id))?"  # "order 4711" is how people say order_id=4711
_RESPELT = re.compile(r"\\u|[\s:,\[]-?[0-9][0-9.]*[eE][-+0-9]")
_QUOTES = "\"'\u201c\u201d\u201e"


class Phrase:
    """Words in order, in any letter case: "order 4711" is also in `order=4711`.

    In quotes it matches only whole words. One that is empty matches everything.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
            values.refuse("The text to search for", text, f"up to {MAX_CHARACTERS} characters")
        self.text = text = text.removeprefix("\ufeff").strip()
        words = [word for word in re.split(_BETWEEN, text) if word]
        pattern = (_ID + _GAP).join(map(re.escape, words)) or re.escape(text)
        if words and text[0] in _QUOTES and text[-1] in _QUOTES:
            pattern = rf"(?:(?<!\w)|(?<=\\[nrt])){pattern}(?!\w)"
        elif words and text.startswith(f"\\{words[0]}"):  # or \n would be any letter n
            pattern = rf"\\{pattern}"
        self._pattern = re.compile(pattern, re.IGNORECASE)
        # A call shows JSON's null as None.
        runs = re.findall(r"\w+", _fold(" ".join(words)))
        self._runs = [run for run in runs if run not in "none"]

    def may_be_in(self, stored: str, *, is_foreign: bool = False) -> bool:
        """A quick look at text that may still be JSON. When it says no, it is right.

        JSON that `is_foreign` may spell a character or a number otherwise than we show it.
        """
        folded = _fold(stored)
        for run in self._runs:
            if run not in folded:
                return is_foreign and _RESPELT.search(stored) is not None
        return True

    def may_touch(self, text: str) -> bool:
        """Whether a match could have one of its words from that text."""
        return any(run in _fold(text) for run in self._runs)

    def is_in(self, text: str) -> bool:
        return self._pattern.search(text) is not None

    def mark(self, text: str, width: int) -> list[tuple[str, bool]]:
        """About that much of the text, with its start and first match, in pieces: True matches."""
        first = self._pattern.search(text)
        if first and first.end() > width and first.start() > width // 2:
            text = f"{text[: width // 4]} … {text[first.start() - width // 4 :]}"
            first = self._pattern.search(text)
        width = max(width, min(first.end() if first else 0, 2 * MAX_CHARACTERS))
        return [*self._pieces(text if len(text) <= width else text[:width] + "…")]

    def _pieces(self, text: str) -> Iterator[tuple[str, bool]]:
        start = 0
        for found in self._pattern.finditer(text) if self.text else ():
            yield from ((text[start : found.start()], False), (found[0], True))
            start = found.end()
        yield text[start:], False


def _fold(text: str) -> str:
    """Texts that `re.IGNORECASE` takes for the same become equal. To it, Turkish has only one i."""
    if text.isascii():
        return text.lower()
    return text.casefold().replace("\u0307", "").replace("\u0131", "i")
