"""Resume, fork and replay, and surviving a kill."""

import errno
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gearshift import Agent, replay
from gearshift.errors import InputError, LimitError, TranscriptError
from gearshift.harness import Subagent
from gearshift.home import private_folder
from gearshift.transcript import load, transcript_path
from tests.harness.agents import agent, calls, echo, of, pair, watch
from tests.helpers import Scripted, tier
from tests.servers import Call, Failure, Reply

KEPT = Path(__file__).with_name("version-1.jsonl")


def write(id, content):
    (private_folder("transcripts") / f"{id}.jsonl").write_bytes(content)


@pytest.mark.parametrize("cadence", ["step", "turn", "thread"])
@pytest.mark.parametrize("how", ["resume", "fork"])
async def test_resume_and_fork_keep_the_messages_decide_afresh_and_repeat_no_call(serve, how, cadence):
    server = serve([calls(text="kept"), "done"])
    with pytest.raises(LimitError):
        await agent(pair(server), "fast", routing={"cadence": cadence}, max_steps=1).run("go", id="t")
    before = transcript_path("t").read_bytes()
    events = await watch(agent(pair(server), "deep", routing={"cadence": cadence}), None, **{how: "t"})
    assert [(route.step, route.tier, route.reason) for route in of(events, "model-route")] == [(2, "deep", "selected")]
    assert (server.requests[1].results, of(events, "tool-call")) == (["kept"], [])
    assert (transcript_path("t").read_bytes() == before) == (how == "fork") == (events[-1].thread != "t")
    assert len(load(transcript_path(events[-1].thread)).messages) == 4


async def test_a_conversation_begun_without_a_router_resumes_under_one_and_back(serve):
    server = serve(["one", "two", "three"])
    unrouted = Agent(tier("only", server), tools=[echo])
    await unrouted.run("go", id="t")
    await agent(pair(server), "deep").run("more", resume="t")
    await unrouted.run("last", resume="t")
    assert [request.wire for request in server.requests] == ["openai-chat", "anthropic", "openai-chat"]
    assert server.requests[2].texts == ["go", "one", "more", "two", "last"]


async def test_a_transcript_cut_anywhere_resumes_with_all_that_was_finished(serve):
    ran = []

    def work(name: str) -> str:
        ran.append(name)
        return f"did {name}"

    both = Reply(calls=[Call("work", {"name": name}) for name in "ab"], reasoning="hm")
    server = serve(lambda request: "done" if ran else both)
    working = agent(pair(server), "deep", "fast", tools=[work])
    await working.run("go", id="whole")
    content = transcript_path("whole").read_bytes()
    ends = [at + 1 for at, byte in enumerate(content) if byte == ord("\n")]
    for cut in [0, *(end - short for end in ends for short in (9, 1))]:
        write(f"cut{cut}", content[:cut])
        assert (await working.run("go on", resume=f"cut{cut}")).text == "done"
        finished = [
            f"did {name}" for name in "ab" if cut >= content.index(b"\n", content.index(f"did {name}".encode()))
        ]
        assert [result for result in server.requests[-1].results if result.startswith("did")] == finished
        assert list(replay(f"cut{cut}"))[-1].status == "done"
    assert ran == ["a", "b"]


CHILD = """
import sys, time
from gearshift import Agent, Tier

def work(name: str) -> str:
    print(name, flush=True)
    time.sleep(100 * (name == "b"))
    return f"did {name}"

Agent(Tier("only", "openai-chat:small", base_url=sys.argv[1]), tools=[work]).run_sync("go", id="t")
"""


async def test_a_second_process_is_locked_out_until_the_first_is_killed(serve):
    server = serve([Reply(calls=[Call("work", {"name": name}) for name in "ab"]), "done"])
    command = [sys.executable, "-c", CHILD, server.base_url("openai-chat")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert [child.stdout.readline(), child.stdout.readline()] == ["a\n", "b\n"]
            with pytest.raises(TranscriptError, match="being written by another run"):
                await agent(pair(server)).run(resume="t")
        finally:
            child.send_signal(signal.SIGKILL)
    assert (await agent(pair(server), "deep").run(resume="t")).text == "done"
    assert [result[:24] for result in server.requests[1].results] == ["did a", "The call was interrupted"]


async def test_a_full_disk_is_an_error_that_leaves_the_transcript_readable(serve, monkeypatch):
    with agent(pair(serve(["one", "two"]))).conversation(id="t") as conversation:
        await conversation.run("go")
        file = conversation._transcript._file

        def half(line):
            type(file).write(file, line[:10])
            raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(TranscriptError, match="No space left"):
            patch.setattr(file, "write", half, raising=False)
            await conversation.run("lost")
        await conversation.run("more")
    assert [message.text for message in load(transcript_path("t")).messages] == ["go", "one", "more", "two"]


async def test_a_kept_file_of_version_1_resumes_and_replays(serve):
    shutil.copy(KEPT, private_folder("transcripts"))
    events = list(replay("version-1"))
    assert [route.tier for route in of(events, "model-route")] == ["fast", "deep", "fast"]
    assert ("".join(event.text for event in of(events, "text")), events[-1].usage.tokens) == ("It says hello.", 5_300)
    server = serve(["done"])
    await agent(pair(server), "fast").run("thanks", resume="version-1")
    (request,) = server.requests
    assert (request.system, request.texts[0], request.results) == ("Be brief.", "What does it say?", ["hello"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda kept: kept.replace(b'"version":1', b'"version":2'), "later Gearshift; upgrade"),
        (lambda kept: kept.replace(b'{"type":"instructions"', b'{"type":"instr'), r"line \d+, cannot be read"),
        (lambda kept: kept.replace(b'"role":"tool"', b'"role":"tool","size":1'), r"line \d+, cannot be read"),
        (lambda kept: kept.replace(b'"instructions","text"', b'"instructions","other"'), "it has no `text`"),
        (lambda kept: kept.replace(b"\n", b"\r"), "line 1, cannot be read"),
        (lambda kept: b'{"role": "user"}\n', "line 1, cannot be read"),
    ],
)
def test_a_damaged_transcript_is_refused_and_left_as_it_is(serve, damage, message):
    write("t", content := damage(KEPT.read_bytes()))
    with pytest.raises(TranscriptError, match=message):
        agent(pair(serve())).conversation(resume="t")
    assert transcript_path("t").read_bytes() == content


def test_a_wrong_id_or_folder_is_a_clear_error(serve, monkeypatch, tmp_path):
    shared = agent(pair(serve()))
    shared.conversation(id="t").close()
    assert transcript_path("t").stat().st_mode & 0o077 == 0
    with pytest.raises(TranscriptError, match="exists already"):
        shared.conversation(id="t")
    with pytest.raises(InputError, match="there is no conversation other"):
        shared.conversation(resume="other")
    with pytest.raises(InputError, match="not a conversation id"):
        shared.conversation(fork="../t")
    (tmp_path / "file").touch()
    monkeypatch.setenv("GEARSHIFT_HOME", str(tmp_path / "file"))
    with pytest.raises(TranscriptError, match="check GEARSHIFT_HOME"):
        shared.conversation()


async def test_a_replay_gives_the_same_events_and_contacts_nothing(serve):
    server = serve([Failure("overloaded"), calls("helper", prompt="help"), "the child's words", "all done now"])
    decider = Scripted("fast", "deep", "fast")
    options = {"routing": {"decider": decider}, "subagents": [Subagent("helper", "Helps.", tools=[])], "verbose": True}
    events = await watch(agent(pair(server), **options), id="t")
    assert list(replay("t", verbose=True)) == events
    assert [decision.state for decision in of(replay("t"), "decision")] == [None] * 3
    assert (len(server.requests), len(decider.states)) == (4, 3)
