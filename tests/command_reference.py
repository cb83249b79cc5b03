"""Write docs/commands.md from the command line's own help: `make docs`."""

from pathlib import Path

import typer.main

from gearshift.cli import build

PAGE = Path(__file__).parent.parent / "docs" / "commands.md"


def sections(command, path):
    if hasattr(command, "commands"):
        for name, child in command.commands.items():
            yield from sections(child, f"{path} {name}")
        return
    yield f"\n## {path}\n\n{command.help.strip()}\n"
    rows = [row(parameter) for parameter in command.params if not {"--json", "--config"} & set(parameter.opts)]
    if rows:
        yield "\n| Argument | Default | Meaning |\n|---|---|---|\n" + "".join(rows)


def row(parameter):
    name = parameter.opts[0]
    if not name.startswith("-"):
        name = name.upper()
    elif not parameter.is_flag:
        name += " " + (parameter.metavar or "VALUE")
    unset = parameter.default is None or parameter.default is False or callable(parameter.default)
    cells = [f"`{name}`", "" if unset else str(parameter.default), parameter.help or ""]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def reference():
    opening = "# Commands\n\n`make docs` writes this page. After a command's name, `--config FILE` names the "
    opening += "[configuration](configuration.md),\nand `--json` writes results as JSON.\n"
    return opening + "".join(sections(typer.main.get_command(build()), "gearshift"))


if __name__ == "__main__":
    PAGE.write_text(reference())
