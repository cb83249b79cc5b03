import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gearshift import Usage
from gearshift.errors import InputError
from gearshift.routing.history import History
from gearshift.routing.messages import read_message
from gearshift.routing.reader import Reader
from gearshift.routing.receipts import read_usage
from tests.helpers import assistant, shell, user


def follow(*histories):
    reader = Reader(lambda: History(lambda text: "request", {}))
    return reader, [reader.follow(history, read_message) for history in histories]


def test_three_wire_formats_read_alike():
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    chat = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": "out"}]
    thinking = {"type": "thinking", "thinking": "secret", "signature": "s"}
    anthropic = [
        assistant([thinking, {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}]),
        user([{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "out"}]}]),
    ]
    responses = [
        {"type": "reasoning", "encrypted_content": "secret"},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"a": 1}'},
        {"type": "function_call_output", "call_id": "c", "output": "out"},
    ]
    first, *others = (follow(history)[0].history.messages for history in (chat, anthropic, responses))
    assert others == [first, first] and [m.role for m in first] == ["assistant", "tool"]


def test_only_what_is_new_is_read():
    reader, seen = follow()[0], []
    messages = [user("a task"), *shell("ls")]
    for _ in range(2):
        reader.follow(messages, lambda raw: seen.append(raw) or read_message(raw))
        messages = copy.deepcopy(messages) + shell("pwd")
    assert len(seen) == 5


@pytest.mark.parametrize("length", [1, 500])
def test_a_request_edited_in_place_is_noticed(length):
    messages = [user([{"type": "text", "text": "first"}]), *(m for n in range(length) for m in shell(f"cat {n}"))]
    reader, _ = follow(messages)
    messages[0]["content"][0]["text"] = "second"
    assert reader.follow(messages, read_message) == 0
    assert reader.history.request == ("second",)


def test_old_results_shortened_in_place_are_noticed():
    messages = [user("a task"), *(m for n in range(500) for m in shell(f"cat {n}", "word " * 100))]
    reader, _ = follow(messages)
    for result in messages[2:-100:2]:
        result["content"] = ""
    assert reader.follow(messages, read_message) is not None
    assert reader.history.tokens == follow(messages)[0].history.tokens


def test_a_moved_cache_marker_is_no_rewrite():
    marked = [user([{"type": "text", "text": "a task", "cache_control": {"type": "ephemeral"}}])]
    assert follow(marked, [user("a task"), *shell("ls")])[1] == [None, None]


_messages = st.lists(st.sampled_from([[user("a")], [user("b")], [assistant("c")], shell("ls"), shell("x", "e", 1)]))


@given(st.lists(_messages, min_size=1, max_size=5))
def test_any_sequence_of_rewrites_ends_as_a_fresh_reading(versions):
    histories = [[message for group in version for message in group] for version in versions]
    followed, fresh = follow(*histories)[0].history, follow(histories[-1])[0].history
    assert (followed.messages, followed.tokens) == (fresh.messages, fresh.tokens)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("hello", "expected an object"),
        ({"content": "x"}, "no `role`"),
        ({"role": "robot", "content": "x"}, "unknown role 'robot'"),
        ({"role": "user"}, "no `content`"),
        ({"role": "user", "content": 5}, "expected an object"),
        ({"role": "user", "content": [{"type": "text", "text": 5}]}, "not an OpenAI or Anthropic message"),
        ({"role": "assistant", "tool_calls": [{"id": "c"}]}, "not an OpenAI or Anthropic message"),
    ],
)
def test_a_bad_message_is_named_and_changes_nothing(bad, cause):
    reader, _ = follow([user("a")])
    with pytest.raises(InputError, match=f"message 3: .*{cause}"):
        reader.follow([user("a"), assistant("b"), bad], read_message)
    assert len(reader.history.messages) == 1


@pytest.mark.parametrize(
    "reported",
    [
        {"prompt_tokens": 1000, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 900}},
        {"input_tokens": 1000, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 900}},
        {"input_tokens": 100, "output_tokens": 20, "cache_read_input_tokens": 900, "cache_creation": {"5m": 0}},
        {"input_tokens": 1000, "output_tokens": 20, "input_token_details": {"cache_read": 900}},
        {"promptTokenCount": 1000, "candidatesTokenCount": 5, "thoughtsTokenCount": 15, "cachedContentTokenCount": 900},
    ],
)
def test_each_providers_usage_reads_alike(reported):
    assert read_usage(reported) == Usage(1000, 20, 900)


def test_missing_usage_is_unknown():
    total = Usage(5, 5, cost=1.0) + read_usage(None)
    assert (total.cost, total.complete) == (None, False)
