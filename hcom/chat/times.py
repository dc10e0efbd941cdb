"""Moments in the past, as people type them."""

import contextlib
import io
import re
from datetime import date, datetime, time, timedelta, tzinfo

from hcom import text
from hcom.errors import BadUsage

MAX_LENGTH = 100
_SECONDS = {
    name: size
    for names, size in (
        (("s", "sec", "secs", "second", "seconds"), 1),
        (("m", "min", "mins", "minute", "minutes"), 60),
        (("h", "hr", "hrs", "hour", "hours"), 3600),
        (("d", "day", "days"), 86400),
        (("w", "week", "weeks"), 7 * 86400),
    )
    for name in names
}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_AMOUNT = re.compile(r"(\d++(?:\.\d++)?|an? ) ?([a-z]++) ?")
_CLOCK = re.compile(r"(?:at )?(\d\d?)(?::(\d\d)(?::(\d\d))?)? ?([ap]m)?")
_UNIX = re.compile(r"@?(\d{9,10}(?:\.\d+)?)")
# A TZif file of version 2 with no transitions: its header and its one time type, twice.
_EMPTY_ZONE = (b"TZif2".ljust(36, b"\0") + b"\0\0\0\1\0\0\0\4" + bytes(6) + b"UTC\0") * 2


def moment(words: str, now: float, zone_name: str = "", *, end_of_day: bool = False) -> float:
    """The Unix time that `words` mean. A day alone is its start, or else its end."""
    plain = " ".join(words.lower().split())
    if len(plain) <= MAX_LENGTH:
        with contextlib.suppress(ValueError, OverflowError, OSError):
            return _parse(plain, now, _zone(zone_name), end_of_day)
    raise BadUsage(
        f"{text.json_line(text.repaired(words[:MAX_LENGTH]))} is not a time. Write 10m, "
        "'2 hours ago', 14:30, 'yesterday 9am', monday, 2026-03-01 or 2026-03-01T14:30Z."
    )


def period(
    since: str | None, until: str | None, now: float, zone_name: str = ""
) -> tuple[float | None, float | None]:
    """From 23:00 until 23:30 is half an hour, even when it is asked the next morning."""
    start = None if since is None else moment(since, now, zone_name)
    is_one_day = all(_clock(" ".join((each or "").lower().split())) for each in (since, until))
    day = start if start is not None and is_one_day else now
    end = None if until is None else moment(until, day, zone_name, end_of_day=True)
    if start is not None and end is not None and start > end:
        if day != now and until is not None:  # It runs past midnight.
            end = moment(until, now, zone_name, end_of_day=True)
        if start > end:
            raise BadUsage(f"{since!r} is later than {until!r}, so nothing could match.")
    return start, end


def _parse(words: str, now: float, zone: tzinfo | None, end_of_day: bool) -> float:
    if words == "now":
        return now
    if unix := _UNIX.fullmatch(words):
        return float(unix[1])
    span = words.removeprefix("-").removesuffix(" ago")
    amounts = _AMOUNT.findall(span)
    if amounts and not _AMOUNT.sub("", span) and all(unit in _SECONDS for _, unit in amounts):
        return now - sum((1 if n[0] == "a" else float(n)) * _SECONDS[unit] for n, unit in amounts)
    today = datetime.fromtimestamp(now, zone).date()
    if clock := _clock(words):  # The last time that the clock showed this.
        at = datetime.combine(today, clock, zone)
        return (at if at.timestamp() <= now or end_of_day else at - timedelta(1)).timestamp()
    first, _, rest = words.removeprefix("last ").partition(" ")
    # On a Monday, last Monday is a week ago.
    newest = today - timedelta(words.startswith("last "))
    if (day := _day(first, newest)) and not rest:
        return datetime.combine(day + timedelta(end_of_day), time(), zone).timestamp()
    if day and (clock := _clock(rest)):
        return datetime.combine(day, clock, zone).timestamp()
    exact = datetime.fromisoformat(words.upper())
    return exact.replace(tzinfo=exact.tzinfo or zone).timestamp()


def _day(word: str, today: date) -> date | None:
    if word in ("today", "yesterday"):
        return today - timedelta(word == "yesterday")
    for number, name in enumerate(_WEEKDAYS):
        if word in (name, name[:3]):
            return today - timedelta((today.weekday() - number) % 7)
    return date.fromisoformat(word) if re.fullmatch(r"\d{4}-\d\d-\d\d", word) else None


def _clock(words: str) -> time | None:
    match = _CLOCK.fullmatch(words)
    if not match or not (match[2] or match[4]):  # A bare number could be anything.
        return None
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    if match[4] and not 1 <= hour <= 12:
        return None
    return time(hour % 12 + 12 * (match[4] == "pm") if match[4] else hour, minute, second)


def _zone(name: str) -> tzinfo | None:
    """The caller's TZ may differ from the daemon's. None is the daemon's."""
    import zoneinfo

    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name.removeprefix(":")) if name else None
    # A rule such as JST-9, which zoneinfo reads only as the last line of a zone's file.
    with contextlib.suppress(ValueError):
        return zoneinfo.ZoneInfo.from_file(io.BytesIO(_EMPTY_ZONE + f"\n{name}\n".encode()))
    return None
