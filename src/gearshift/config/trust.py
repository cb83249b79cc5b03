"""A `gearshift.toml` that came with a repository needs consent to reach outside the machine or loosen the sandbox."""

from __future__ import annotations

import hashlib
import json
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from gearshift.config.schema import Config, DeciderSection, TierSection
from gearshift.home import home, private_folder

# Other settings can redirect a request or add to it: headers, raw bodies, server-side tools.
_PLAIN_SETTINGS = {"temperature", "top_p", "top_k", "seed", "timeout", "max_tokens", "stop_sequences", "thinking"}


def risks(config: Config) -> dict[str, str]:
    """What the file asks for that needs consent, by section."""
    found = {place: _endpoint_risk(section) for place, section in _endpoints(config).items()}
    found["experiments"] = " and ".join(
        f"names {arm.path}, whose [{place}] {risk}"
        for arm in config.arms.values()
        for place, section in _endpoints(arm).items()
        if (risk := _endpoint_risk(section))
    )
    found["outcomes"] = "sends ratings and comments to LangSmith" if config.outcomes.langsmith else None
    sandbox = config.sandbox
    loosened = [
        "runs commands on the host" if sandbox.kind == "host" else None,
        "opens the network" if sandbox.network else None,
        f"shows {', '.join(sandbox.read)} to the agent" if sandbox.read else None,
        f"passes {', '.join(sandbox.env)} to the agent" if sandbox.env else None,
    ]
    found["sandbox"] = " and ".join(filter(None, loosened))
    return {section: risk for section, risk in found.items() if risk}


def untrusted(config: Config) -> dict[str, str]:
    found = risks(config)
    if not found or (home() / "trusted" / _token(config)).exists():
        return {}
    remedy = "if that is what you want, run `gearshift trust` or name the file with --config"
    return {section: f"[{section}] in {config.path} {risk}; {remedy}" for section, risk in found.items()}


def trust(config: Config) -> None:
    """Consent to this file's present risks. Any change to them needs consent again."""
    (private_folder("trusted") / _token(config)).touch()


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _endpoints(config: Config) -> dict[str, TierSection | DeciderSection]:
    return {**{f"tiers.{name}": tier for name, tier in config.tiers.items()}, "decider": config.decider}


def _endpoint_risk(section: TierSection | DeciderSection) -> str | None:
    found = []
    if section.api_key_env:
        found.append(f"sends the key in {section.api_key_env} to {section.base_url or section.model or 'its service'}")
    elif section.base_url and not is_loopback(urlsplit(section.base_url).hostname or ""):
        found.append(f"sends your conversations to {section.base_url}")
    if unusual := {key: value for key, value in section.settings.items() if key not in _PLAIN_SETTINGS}:
        found.append(f"sets {', '.join(unusual)} on requests")
    return " and ".join(found) or None


def _token(config: Config) -> str:
    sections = [section for file in (config, *config.arms.values()) for section in _endpoints(file).values()]
    settings = [section.settings for section in sections if _endpoint_risk(section)]
    identity = [str(Path(config.path or "").resolve()), risks(config), settings]
    return hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()
