"""Read `gearshift.toml`."""

from __future__ import annotations

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gearshift.config.schema import KEYS, Config
from gearshift.config.trust import untrusted
from gearshift.errors import ConfigError

__all__ = ["FILE_NAME", "Config", "load_config"]
FILE_NAME = "gearshift.toml"
MAX_BYTES = 4_000_000


def load_config(path: str | Path | None = None) -> Config:
    """The named file, which is the user's own; or else the one in this folder, which may not be; or the defaults."""
    if path is not None:
        return _with_arms(_read(Path(path).expanduser()))
    if not Path(FILE_NAME).is_file():
        return Config()
    config = _with_arms(_read(Path(FILE_NAME)))
    config._refusals = untrusted(config)
    return config


def _with_arms(config: Config) -> Config:
    """Read the other routers' files now, so that what is checked for consent is what is used."""
    if experiment := config.experiment:
        for name, arm in config.experiments[experiment.name].arms.items():
            if arm.config and not config.locate(arm.config).is_file():
                place = f"{config.path}: experiments.{experiment.name}.arms.{name}.config"
                raise ConfigError(f"{place} names {config.locate(arm.config)}, which is not a file")
            if arm.config:
                config._arms[name] = _read(config.locate(arm.config))
    return config


def _read(path: Path) -> Config:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        config = Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}; `gearshift init` writes a configuration") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise ConfigError(f"{path}: {'; '.join(map(_explain, error.errors()[:3]))}") from None
    config._path = path.absolute()
    return config


def _explain(error: Any) -> str:
    # The value is never quoted: it may be a key pasted into the wrong place.
    place = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"{place} is missing; add it"
    if error["type"] == "extra_forbidden":
        near = get_close_matches(str(error["loc"][-1]).lower(), KEYS - {error["loc"][-1]}, n=1)
        return f"{place} is not a setting; " + (f"did you mean {near[0]}?" if near else "remove it")
    message = error["msg"].removeprefix("Value error, ")
    return f"{place}: {message[0].lower()}{message[1:]}" if place else str(message)
