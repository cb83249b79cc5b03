from pathlib import Path

import pytest

from gearshift import Agent
from tests.helpers import tier
from tests.servers import Call, Provider, Reply


async def use(name, **arguments):
    with Provider([Reply(calls=[Call(name, arguments)]), "done"]) as server:
        events = [event async for event in Agent(tier("only", server), sandbox="host").stream("a task")]
    (result,) = (event for event in events if event.type == "tool-result")
    return result.failed, result.text


async def test_read_pages_through_a_long_file():
    Path("a").write_text("".join(f"line {n}\n" for n in range(1, 3001)))
    assert (await use("read", path="a"))[1].endswith(
        "line 2000\n[... truncated at line 2,000 of 3,000; go on with offset=2001 ...]"
    )
    assert await use("read", path="a", offset=3000) == (False, "line 3000\n")


async def test_edit_keeps_line_endings_and_bytes_that_are_not_utf8():
    Path("a").write_bytes(b"caf\xe9\r\none\r\ntwo\r\n")
    assert await use("edit", path="a", old="one\ntwo", new="1\n2") == (False, "edited a")
    assert Path("a").read_bytes() == b"caf\xe9\r\n1\r\n2\r\n"


async def test_write_makes_folders_and_search_finds_it():
    await use("write", path="src/a.py", content="x = 1\ny = 2\n")
    Path("b.txt").write_text("y = 3")
    assert await use("search", pattern="^y", glob="**/*.py") == (False, "src/a.py:2:y = 2")


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("edit", {"path": "a", "old": "x", "new": "y"}, "occurs 2 times"),
        ("edit", {"path": "a", "old": "", "new": "y"}, "not found"),
        ("read", {"path": "missing"}, "No such file"),
        ("read", {"path": "."}, "not a file"),
        ("read", {"file": "a"}, "path: Field required"),
        ("search", {"pattern": "("}, "not a regular expression"),
        ("shell", {"command": "echo no; exit 3"}, "exit code 3\nno"),
        ("shell", {"command": "sleep 60", "timeout": 0.1}, "timed out after 0.1 s"),
    ],
)
async def test_a_failed_call_tells_the_model_why(name, arguments, cause):
    Path("a").write_text("x x")
    failed, text = await use(name, **arguments)
    assert failed and cause in text and Path("a").read_text() == "x x"
