"""Read single values from trace records, however their exporter spelled and nested them."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from gearshift import cells
from gearshift.errors import InputError
from gearshift.routing.receipts import read_usage
from gearshift.routing.usage import UNMEASURED, Usage

Fields = dict[str, Any]
"""A record under `key_of` its names, without its empty fields."""
_LONGEST_NAME = 200
_YEAR_5000 = 1e11
_COUNTS = {
    "input_tokens": "inputtokens tokensin tokensinput",
    "prompt_tokens": "prompttokens prompttokencount",
    "output_tokens": "outputtokens completiontokens candidatestokencount tokensout tokensoutput",
    "thoughts_token_count": "thoughtstokencount",
    "cached_tokens": "cachedtokens cachereadtokens cachedinputtokens cachedcontenttokencount promptcachehittokens",
    "cache_write_tokens": "cachewritetokens cachecreationtokens",
    "cache_read_input_tokens": "cachereadinputtokens",
    "cache_creation_input_tokens": "cachecreationinputtokens",
}
COUNTS = {key: name for name, keys in _COUNTS.items() for key in keys.split()}
"""The fields that count tokens, each with the name by which `read_usage` knows it."""


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """`traceId`, `trace_id` and `Trace ID` are one field."""
    return re.sub(r"[\W_]", "", name.lower())


def fields_of(record: Any) -> Fields:
    if not isinstance(record, dict):
        raise InputError(f"expected an object, not {str(record)[:60]!r}")
    return {key_of(name): value for name, value in record.items() if not _is_empty(value)}


def _is_empty(value: Any) -> bool:
    return value is None or value == "" or value != value  # data frames write NaN for what is missing


def first(record: Mapping[str, Any], *names: str) -> Any:
    for name in names:
        if (value := record.get(name)) is not None:
            return value
    return None


def at(value: Any, *path: str | int) -> Any:
    """What lies at the end of a path of keys and indexes, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def decoded(value: Any) -> Any:
    """Exports hold objects as JSON text, sometimes twice over."""
    while isinstance(value, str) and (value[:1] in '[{"' or value == "null"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            break
    return value


def storable(text: str) -> str:
    """Without what a database refuses: half characters and NUL."""
    return (text if text.isascii() else text.encode(errors="replace").decode()).replace("\0", "")


def name_of(value: Any) -> str | None:
    """An id, or a model's name."""
    if value is None or isinstance(value, dict | list):
        return None
    name = storable(str(value)).strip()
    return f"{name[: _LONGEST_NAME // 2]}-{digest(name)}" if len(name) > _LONGEST_NAME else name or None


def digest(*parts: Any) -> str:
    return hashlib.blake2b(json.dumps(parts, default=str).encode(), digest_size=10).hexdigest()


def amount(value: Any, name: str) -> float | None:
    if _is_empty(value):
        return None
    with suppress(ValueError, TypeError, OverflowError):
        if 0 <= (number := float(value)) < 1e12 and not isinstance(value, bool):
            return number
    raise InputError(f"{name} is {str(value)[:60]!r}, which is not a number from 0 up")


def count(value: Any, name: str) -> int | None:
    return None if (number := amount(value, name)) is None else int(number)


def moment(value: Any) -> float | None:
    """Seconds since 1970, from a date (UTC unless it says) or from Unix time in any unit."""
    if value is None:
        return None
    if isinstance(value, int | float) or (isinstance(value, str) and value.isdecimal()):
        if not math.isfinite(seconds := float(value)):
            raise InputError(f"the time {value!r} is not a number")
        while seconds > _YEAR_5000:
            seconds /= 1000
        return seconds if seconds > 0 else None  # exporters write a zero for "not yet"
    try:
        date = value if isinstance(value, datetime) else _date(str(value))
    except ValueError as error:
        raise InputError(f"the time {str(value)[:60]!r} {error}") from None
    return moment((date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp())


def _date(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)  # nearly always, and much the quicker
    order = cells.day_order(text)
    if order is None and cells.needs_day_order(text):
        raise ValueError("may have the day or the month first; write dates like 2026-03-14")
    return cells.moment(text, order)


def usage_in(record: Any) -> Usage | None:
    """The tokens that an object counts, in any provider's terms; None if it counts none."""
    if not isinstance(record, dict):
        return None
    counts: dict[str, Any] = {}
    for name, value in record.items():
        if value is not None and (known := COUNTS.get(key_of(name))):
            counts[known] = count(value, known)
        elif value and key_of(name) in ("prompttokensdetails", "inputtokensdetails", "inputtokendetails"):
            counts["prompt_tokens_details"] = decoded(value)
    if first(counts, "input_tokens", "prompt_tokens") is None:
        return tokens(0, counts.get("output_tokens") or 0, 0, 0)
    used = read_usage(counts)
    received = used.output_tokens or counts.get("output_tokens") or 0
    return tokens(used.input_tokens, received, used.cache_read_tokens, used.cache_write_tokens)


def tokens(sent: int, received: int, read: int, written: int) -> Usage | None:
    if read + written > sent:  # then the input was counted Anthropic's way, without the cache
        sent += read + written
    return Usage(sent, received, read, written) if sent or received else None


def priced(usage: Usage | None, cost: Any) -> Usage | None:
    """With the cost that the record states, if it states one."""
    dollars = amount(cost, "the cost")
    return usage if dollars is None else replace(usage or UNMEASURED, cost=dollars)
