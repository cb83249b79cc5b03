from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from gearshift.cli.shared import ConfigOption, JsonOption, print_json
from gearshift.errors import ConfigError


def command(
    force: Annotated[bool, typer.Option("--force", help="Replace a file that exists.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a commented gearshift.toml for the provider keys that you have."""
    from gearshift.config import FILE_NAME
    from gearshift.config.starter import starter

    path = config or Path(FILE_NAME)
    text, models, missing = starter(os.environ)
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConfigError(f"{path} exists already; edit it, or pass --force to replace it") from None
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    if as_json:
        return print_json({"path": str(path), "tiers": models, "missing_keys": missing})
    print(f"Wrote {path}:", *(f"  {name:12} {model}" for name, model in models.items()), sep="\n")
    needs = f"Set {' and '.join(missing)}, then" if missing else "Next:"
    return print(f'{needs} gearshift run "your task". `gearshift route` needs no key.')
