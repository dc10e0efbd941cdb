"""Reading and editing a person's JSON file, which may have comments and trailing commas.

An edit changes only the text of the values that differ, so comments and layout stay. The standard
library does the parsing, of a copy in which all that it would refuse is blanked out in place.
"""

import json
import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/|\A\ufeff)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[\]}}])")
_BETWEEN = re.compile(r"[\s,:]*")
_GONE = object()


def _blanked(pattern: re.Pattern[str], source: str) -> str:
    return pattern.sub(lambda at: re.sub(r"[^\r\n]", " ", at[0]) if at[1] else at[0], source)


def _plain(source: str) -> str:
    return _blanked(_TRAILING_COMMA, _blanked(_COMMENT, source))


def loads(source: str, *, comments: bool = True) -> Any:
    """An empty file is an empty object. Raises ValueError."""
    plain = _plain(source) if comments else source.removeprefix("\ufeff")
    return json.loads(plain) if plain.strip() else {}


def edited(source: str, document: object) -> str:
    """`source`, changed no more than it must be to hold `document`."""
    newline = "\r\n" if "\r\n" in source else "\n"
    if not _plain(source).strip():
        source += f"{newline if source.strip() else ''}{{}}{newline}"
    plain = _plain(source)
    start, end = len(plain) - len(plain.lstrip()), len(plain.rstrip())
    indent = re.search(r'^[ \t]+(?=")', source, re.MULTILINE)
    layout = _Layout(newline, indent[0] if indent else "  ")
    result = source[:start] + _rewritten(source[start:end], document, layout) + source[end:]
    if json.dumps(loads(result), sort_keys=True) != json.dumps(document, sort_keys=True):
        raise ValueError("hcom cannot edit it without changing something else")
    return result


@dataclass(frozen=True)
class _Layout:
    newline: str
    step: str
    # The indentation of the line on which the value begins.
    margin: str = ""

    def at(self, text: str, offset: int) -> "_Layout":
        _, newline, line = text[:offset].rpartition("\n")
        margin = line[: len(line) - len(line.lstrip(" \t"))] if newline else self.margin
        return _Layout(self.newline, self.step, margin)

    def written(self, value: object, *, inline: bool = False) -> str:
        text = json.dumps(value, indent=None if inline else self.step, ensure_ascii=False)
        text = text.encode("utf-8", "backslashreplace").decode()  # Half a surrogate pair.
        return text.replace("\n", self.newline + self.margin)


class _Member(NamedTuple):
    key: str | None
    value: Any
    start: int
    value_start: int
    end: int
    # Where the comma after it is, if there is one.
    comma: int | None


def _members(text: str) -> list[_Member]:
    """Those of the object or array that is the whole of `text`."""
    with_commas = _blanked(_COMMENT, text)
    plain, decode = _blanked(_TRAILING_COMMA, with_commas), json.JSONDecoder().raw_decode

    def skip(offset: int) -> int:
        gap = _BETWEEN.match(plain, offset)
        return gap.end() if gap else offset

    members, start = [], skip(1)
    while start < len(text) - 1:
        key, after_key = decode(plain, start) if text[0] == "{" else (None, start)
        value, end = decode(plain, value_start := skip(after_key))
        comma = with_commas.find(",", end, skip(end))
        members.append(_Member(key, value, start, value_start, end, None if comma < 0 else comma))
        start = skip(end)
    return members


def _rewritten(text: str, new: object, layout: _Layout) -> str:
    added: list[tuple[str | None, object]]
    if text[0] == "{" and isinstance(new, dict):
        members = _members(text)
        last = {each.key: each for each in members}
        wanted = [new.get(each.key, _GONE) for each in members]
        for index, each in enumerate(members):
            if each is not last[each.key]:
                if wanted[index] != last[each.key].value:
                    raise ValueError(f"it has {json.dumps(each.key)} twice")
                wanted[index] = each.value
        added = [(key, value) for key, value in new.items() if key not in last]
    elif text[0] == "[" and isinstance(new, list):
        members = _members(text)
        wanted = _paired([each.value for each in members], new)
        added = [(None, value) for value in wanted[len(members) :]]
    else:
        return layout.written(new)
    for index, (member, value) in reversed(list(enumerate(zip(members, wanted, strict=False)))):
        if value is _GONE:
            text = _without(text, index, layout)
        elif value != member.value:
            start, end = member.value_start, member.end
            inner = _rewritten(text[start:end], value, layout.at(text, start))
            text = text[:start] + inner + text[end:]
    for key, value in added:
        text = _with(text, key, value, layout)
    return text


def _paired(old: list[Any], new: list[Any]) -> list[Any]:
    """What becomes of each old item, followed by the items to append."""
    before, after = ([json.dumps(each) for each in items] for items in (old, new))
    wanted: list[Any] = []
    for _, i, i_end, j, j_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        wanted += [*new[j:j_end], *[_GONE] * ((i_end - i) - (j_end - j))]
    return wanted[: len(old)] + [each for each in wanted[len(old) :] if each is not _GONE]


def _without(text: str, index: int, layout: _Layout) -> str:
    members = _members(text)
    gone = members[index]
    before, after = text[: gone.start], text[gone.end :]
    if gone.comma is not None:
        after = text[gone.end : gone.comma] + text[gone.comma + 1 :]
    elif index and (comma := members[index - 1].comma) is not None:
        before = before[:comma] + before[comma + 1 :]
    # A comment inside it is a person's, since hcom writes none.
    comments = [at[1] for at in _COMMENT.finditer(text[gone.start : gone.end]) if at[1]]
    line_break = layout.newline + layout.at(text, gone.start).margin
    ends_line = bool(re.match(r"[ \t]*\r?\n", after))
    if comments:
        return before + line_break.join(comments) + ("" if ends_line else line_break) + after
    if ends_line or "\n" not in before[len(before.rstrip()) :]:
        before = before.rstrip()
    return before + after if (before + after)[1:-1].strip() else text[0] + text[-1]


def _with(text: str, key: str | None, value: object, layout: _Layout) -> str:
    members = _members(text)
    body = text[:-1].rstrip()
    closing = text[len(body) :]
    inline = bool(members) and "\n" not in text
    inner = _Layout(layout.newline, layout.step, layout.margin + layout.step)
    if members and "\n" in text[: members[-1].start]:
        inner = layout.at(text, members[-1].start)
    entry = inner.written(value, inline=inline)
    entry = entry if key is None else f"{inner.written(key)}: {entry}"
    if not members:
        closing = layout.newline + layout.margin + text[-1]
    elif members[-1].comma is None:
        body = f"{body[: members[-1].end]},{body[members[-1].end :]}"
    else:
        entry += ","
    return body + (" " if inline else inner.newline + inner.margin) + entry + closing
