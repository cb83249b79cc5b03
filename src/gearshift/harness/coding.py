"""A coding agent's tools and instructions."""

from __future__ import annotations

import mimetypes

from gearshift.harness.hooks import Context, ToolError
from gearshift.harness.sandbox import Output
from gearshift.harness.tools import MAX_RESULT_CHARACTERS, Image, Tool

INSTRUCTIONS = """\
You are a coding agent, working in the current folder through your tools.
Read before you edit, keep changes to what the task needs, and run the project's tests when you have changed code.
Do not weaken a test to make it pass. Commands may have no network.
When you are done, say briefly what you changed and what you checked, without calling a tool."""
LONGEST_COMMAND = 1_800.0
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the lowest of the providers' limits


async def shell(context: Context, command: str, timeout: float = 120) -> str:
    """Run a shell command in the workspace. Each starts afresh, and no process outlives it.

    Args:
        command: The command.
        timeout: Seconds to allow, at most 1800.
    """
    timeout = min(timeout, LONGEST_COMMAND)
    output = await context.sandbox.run(command, timeout)
    if output.exit_code != 0:
        raise ToolError(report(output, timeout))
    return report(output, timeout)


def report(output: Output, timeout: float) -> str:
    status = f"timed out after {timeout:g} s" if output.exit_code is None else f"exit code {output.exit_code}"
    return f"{status}\n{output.text}".rstrip()


async def read(context: Context, path: str, offset: int = 1, limit: int = 2000) -> str | Image:
    """Read a text file or an image.

    Args:
        path: The file, relative to the workspace.
        offset: The first line to show.
        limit: The most lines to show.
    """
    data = await context.sandbox.read(path)
    if (kind := mimetypes.guess_type(path)[0]) in _IMAGE_TYPES and 0 < len(data) <= _MAX_IMAGE_BYTES:
        return Image(data, kind)
    if b"\0" in data[:8_000]:
        raise ToolError(f"{path} is a binary file of {len(data):,} bytes")
    lines, start = data.splitlines(keepends=True), max(1, offset) - 1
    end, size = start, 0
    for line in lines[start : start + max(1, limit)]:
        size += len(line)
        if size > MAX_RESULT_CHARACTERS - 200 and end > start:
            break
        end += 1
    text = b"".join(lines[start:end]).decode(errors="replace")
    if end < len(lines):
        return f"{text}[... truncated at line {end:,} of {len(lines):,}; go on with offset={end + 1} ...]"
    return text or f"[{path} has {len(lines)} lines]"


async def write(context: Context, path: str, content: str) -> str:
    """Create a file, or replace the whole of one.

    Args:
        path: The file, relative to the workspace.
        content: Its new text.
    """
    await context.sandbox.write(path, content.encode())
    return f"wrote {path}"


async def edit(context: Context, path: str, old: str, new: str, every: bool = False) -> str:
    """Replace exact text in a file.

    Args:
        path: The file, relative to the workspace.
        old: The text to replace, which must occur once.
        new: The text to put in its place.
        every: Replace it wherever it occurs.
    """
    # In bytes, so that the rest of the file stays as it is in any encoding.
    data, before, after = await context.sandbox.read(path), old.encode(), new.encode()
    if b"\r\n" in data and data.count(b"\r\n") == data.count(b"\n"):
        before, after = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (before, after))
    count = data.count(before) if before else 0
    if count == 0:
        raise ToolError(f"the old text was not found in {path}; read the file and copy it exactly")
    if count > 1 and not every:
        raise ToolError(f"the old text occurs {count} times in {path}; include more of its surroundings")
    await context.sandbox.write(path, data.replace(before, after))
    return f"edited {path}"


async def search(context: Context, pattern: str, path: str = ".", glob: str | None = None) -> str:
    """Find the lines that match a regular expression.

    Args:
        pattern: The regular expression.
        path: The folder or file to search.
        glob: Search only the files whose names match this, such as *.py.
    """
    return "\n".join(await context.sandbox.search(pattern, path, glob)) or "no matches"


def coding_tools() -> list[Tool]:
    return [
        Tool(shell, timeout=None),  # the sandbox keeps its deadline, and waiting for approval has none
        Tool(read, effect="read"),
        Tool(write, effect="change"),
        Tool(edit, effect="change"),
        Tool(search, effect="read"),
    ]
