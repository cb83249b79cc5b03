from __future__ import annotations

from gearshift.cli.shared import ConfigOption, JsonOption, print_json, printable


def command(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Let ./gearshift.toml use your keys at its addresses, and loosen the sandbox, as it now does."""
    from gearshift.config import FILE_NAME, load_config
    from gearshift.config.trust import risks, trust

    settings = load_config(config or FILE_NAME)
    trust(settings)
    if as_json:
        return print_json({"path": str(settings.path), "allowed": risks(settings)})
    allowed = [f"Allowed: [{section}] {risk}" for section, risk in risks(settings).items()]
    return print(printable("\n".join(allowed)) or f"{settings.path} asks for nothing that needs consent.")
