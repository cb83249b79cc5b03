"""Read the JSON files that users bring. Each may be gzipped, and `-` is standard input."""

from __future__ import annotations

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from gearshift.errors import InputError

MAX_RECORD_CHARACTERS = 256_000_000
"""For one line of JSON Lines, or one JSON document."""


@contextmanager
def open_text(path: str | Path) -> Iterator[TextIO]:
    try:
        if str(path) == "-":
            yield io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig")
        else:
            opener: Any = gzip.open if str(path).lower().endswith(".gz") else open
            with opener(path, "rt", encoding="utf-8-sig") as file:
                yield file
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except BrokenPipeError:
        raise
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def json_records(path: str | Path) -> Iterator[tuple[int, Any]]:
    """Each value in a file with the line that it starts on: JSON Lines, streamed, or one indented document."""
    with open_text(path) as file:
        number, first = 0, True
        while line := file.readline(MAX_RECORD_CHARACTERS + 1):
            number += 1
            if not line.strip():
                continue
            if first and line.lstrip()[0] in "[{" and _is_unfinished(line):
                line += file.read(MAX_RECORD_CHARACTERS + 1 - len(line))
            first = False
            yield number, _parse(line, path, number)


def _is_unfinished(line: str) -> bool:
    try:
        json.loads(line)
    except json.JSONDecodeError as error:
        return error.pos >= len(line.rstrip())
    except (ValueError, RecursionError):
        pass
    return False


def _parse(text: str, path: str | Path, number: int) -> Any:
    if len(text) > MAX_RECORD_CHARACTERS:
        raise InputError(f"{path}, line {number}: a record is over the limit of {MAX_RECORD_CHARACTERS:,} characters")
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        place = f"line {number + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{path}, {place}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{path}, line {number}: nested too deeply; the limit is about 900 levels") from None
    except ValueError as error:
        raise InputError(f"{path}, line {number}: {error}") from None
