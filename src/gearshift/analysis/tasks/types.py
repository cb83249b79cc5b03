"""Task types: the built-in ones, and the user's own."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gearshift.errors import ConfigError
from gearshift.files import open_text

UNKNOWN = "unknown"
"""Stands for the type of a thread in which nothing that a person wrote was recorded."""
MOST_TYPES = 100


@dataclass(frozen=True)
class TaskType:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    description: str = ""
    examples: tuple[str, ...] = ()


Types = Mapping[str, TaskType]
BUILT_IN: Types = {
    "feature": TaskType("New features"),
    "bugfix": TaskType("Fixes of known bugs"),
    "investigation": TaskType("Investigations of unknown causes"),
    "question": TaskType("Questions to answer"),
    "review": TaskType("Reviews of code or plans"),
    "test": TaskType("Writing or running tests"),
    "noop": TaskType("Greetings or trial messages"),
    "release": TaskType("Releases or deployments"),
    "refactor": TaskType("Refactoring"),
    "docs": TaskType("Documentation or other writing"),
    "chore": TaskType("Maintenance chores"),
}


CATCH_ALL = ("other", "others", "misc", "miscellaneous")
_STEMS = {
    "feature": "feat|enhanc|implement",
    "bugfix": "bug|(hot)?fix|defect",
    "investigation": "investigat|debug|diagnos|troublesh|incident",
    "question": r"question|how.?to|explain|explanation|q&a|faq",
    "review": "(code)?review|audit",
    "test": "test",
    "noop": "no.?op|greeting|chit.?chat|small.?talk",
    "release": "release|deploy",
    "refactor": "refactor|clean.?up",
    "docs": "docs|documentation",
    "chore": "chore|maintenance|housekeeping",
}


def is_named_for(name: str, built_in: str) -> bool:
    """Whether one of the user's types, such as `bug report`, is named for a built-in kind of work."""
    return bool(re.search(f"(?<![a-z])({_STEMS[built_in]})", name.lower()))


def own_types(file: Path | None, named: Sequence[str] = ()) -> Types:
    """Those of a TOML file and of NAME=DESCRIPTION options; the built-in ones if there are neither."""
    if file is None and not named:
        return BUILT_IN
    types = _read(file) if file else {}
    for option in named:
        name, _, description = option.partition("=")
        types[name.strip()] = TaskType(description.strip())
    if not 2 <= len(types) <= MOST_TYPES:
        raise ConfigError(f"give from 2 to {MOST_TYPES} types, not {len(types)}; one may be `other`")
    if not all(name.strip() and name.isprintable() for name in types):
        raise ConfigError("each type needs a name, as in --type billing='Invoices and refunds'")
    return types


def _read(file: Path) -> dict[str, TaskType]:
    try:
        with open_text(file) as text:
            listed = tomllib.loads(text.read())
        types = TypeAdapter(dict[str, str | TaskType]).validate_python(listed.get("types", listed))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{file} is not valid TOML: {error}") from None
    except ValidationError as error:
        name = next(iter(error.errors()[0]["loc"]), "types")
        raise ConfigError(f"{file}: {name} must be a description, or a table of `description` and `examples`") from None
    return {name: TaskType(kind) if isinstance(kind, str) else kind for name, kind in types.items()}
