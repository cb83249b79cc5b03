"""Where Gearshift keeps its data."""

import os
from pathlib import Path


def home() -> Path:
    if folder := os.environ.get("GEARSHIFT_HOME"):
        return Path(folder).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("gearshift", appauthor=False)


def private_folder(*parts: str) -> Path:
    """A folder under `home()` that only the user can enter, made if need be."""
    folder = home()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for part in parts:
        folder /= part
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder
