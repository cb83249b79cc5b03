"""Numbers, booleans and dates as people and spreadsheets spell them. Each fault is a ValueError that gives the fix."""

from __future__ import annotations

import math
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

BLANKS = frozenset({"", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "\\n"})
"""What stands for a value that is not known."""
TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "✓", "✔", "wahr", "vrai"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0", "✗", "✘", "falsch", "faux"), False
)
CURRENCY = re.compile(r"us\$|usd|dollars?|eur|gbp|[$€£¥₹]")
_SPELLINGS = {
    mark: re.compile(rf"[+-]?(?:[1-9]\d{{0,2}}(?:(?:[{group} '’]\d{{2,3}})*[{group} '’]\d{{3}})|\d*)(?:[{mark}]\d*)?")
    for mark, group in (".,", ",.")
}
_CLOCK = re.compile(
    r"[\st,]+(?:at )?(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([ap]m)?\s*(?:z|utc|gmt)?\s*(?:([+-])(\d\d?):?(\d\d)?)?$"
)
_NUMERIC_DAY = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\b")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")


def fold(text: str) -> str:
    """A keyword without its letter case, width, outer spaces and closing period, for comparing."""
    return unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".")


def boolean(text: str) -> bool | None:
    word = fold(text)
    if word not in TRUTH and word not in BLANKS:
        raise ValueError("is neither true nor false; write true or false, or leave it empty if unknown")
    return TRUTH.get(word)


def readings(text: str) -> dict[str, float]:
    """The value under each decimal mark, "." or ",", that the text allows. Empty if it is no number."""
    word = CURRENCY.sub("", fold(text)).replace("−", "-").strip()
    if word.startswith("(") and word.endswith(")"):  # an accountant's minus
        word = f"-{word[1:-1].strip()}"
    scale = 100 if word.endswith("%") else 1
    digits, e, exponent = word.removesuffix("%").strip().partition("e")
    found = {}
    for mark, spelling in _SPELLINGS.items():
        if len(digits) < 400 and spelling.fullmatch(digits):
            with suppress(ValueError):
                value = float(re.sub(rf"[^\d{mark}+-]", "", digits).replace(",", ".") + e + exponent) / scale
                if math.isfinite(value):
                    found[mark] = value
    if e and len(set(found.values())) == 2:  # nobody groups thousands before an exponent
        del found["," if "." in digits else "."]
    return found


def decimal_mark(text: str) -> str | None:
    """The mark that this text proves, if it does."""
    found = readings(text)
    return next(iter(found)) if len(found) == 1 else None


def day_order(text: str) -> str | None:
    """Which comes first, "day" or "month", if this text proves it."""
    if not (match := _NUMERIC_DAY.match(fold(text))):
        return None
    return "day" if int(match[1]) > 12 or match[2] == "." else "month" if int(match[3]) > 12 else None


def needs_day_order(text: str) -> bool:
    match = _NUMERIC_DAY.match(fold(text))
    return match is not None and int(match[1]) != int(match[3])


def moment(text: str, order: str | None = None) -> datetime:
    """A date, with or without a time. With no zone it is UTC. `order` says how to read 01/02/2026."""
    try:
        value = datetime.fromisoformat(text) if text[4:5] == "-" or len(text) == 8 else _spelled(fold(text), order)
    except (ValueError, OverflowError):
        try:
            value = _spelled(fold(text), order)
        except (ValueError, OverflowError):
            raise ValueError("is not a date; write it like 2026-03-14 or 2026-03-14T09:30:00Z") from None
    return value if value.tzinfo else value.replace(tzinfo=UTC)


def _spelled(word: str, order: str | None) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", word):  # a spreadsheet's count of days
        return datetime(1899, 12, 30) + timedelta(days=float(word.replace(",", ".")))
    if re.fullmatch(r"\d{10}(\d{3}){0,3}(\.\d+)?", word):  # Unix time, in seconds down to nanoseconds
        return datetime.fromtimestamp(float(word) / 10 ** (len(word.partition(".")[0]) - 10), UTC)
    if not (clock := _CLOCK.search(word)):
        return _day(word, order)
    hour, minute, second, half, sign, zone_hours, zone_minutes = clock.groups("")
    offset = timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
    return _day(word[: clock.start()], order).replace(
        hour=int(hour) % 12 + 12 * (half == "pm") if half else int(hour), minute=int(minute), tzinfo=timezone(offset)
    ) + timedelta(seconds=float(second.replace(",", ".") or 0))


def _day(word: str, order: str | None) -> datetime:
    if match := _NUMERIC_DAY.fullmatch(word):
        day, month = (match[3], match[1]) if order == "month" else (match[1], match[3])
        return datetime(int(match[4]) + 2000 * (len(match[4]) == 2), int(month), int(day))
    words = " ".join(re.findall(r"\w+", _WEEKDAY.sub("", word)))
    for form in _DAY_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(words, form)
    raise ValueError(word)
