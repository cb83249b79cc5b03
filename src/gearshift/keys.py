"""API keys: where they come from, and keeping them out of everything else."""

import os
import re

from gearshift.errors import ConfigError

_SECRET_NAME = re.compile(r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|DATABASE_URL)($|_)", re.I)
_SHORTEST = 8  # a shorter value is a placeholder, and blanking it would mangle ordinary text


def read_key(variable: str, owner: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise ConfigError(f"{owner} needs a key: set the environment variable {variable}")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds a character that no key has; set it again")
    return key


def is_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def known_keys(*variables: str | None) -> tuple[str, ...]:
    """The values of the named variables and of all that are named like an API key, longest first."""
    names = {name for name in os.environ if name.upper().endswith(("API_KEY", "_TOKEN", "SECRET_ACCESS_KEY"))}
    values = {os.environ.get(name, "").strip() for name in names.union(filter(None, variables))}
    return tuple(sorted((value for value in values if len(value) >= _SHORTEST), key=len, reverse=True))


def redact(text: str, keys: tuple[str, ...]) -> str:
    for key in keys:
        text = text.replace(key, "[redacted]")
    return text
