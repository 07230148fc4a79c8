"""A reply that only says what it would do, or what it has not done, is not the end of a turn."""

import json

import pytest

from deep_worker.providers.text_calls import looks_like_call, recover
from tests.fakes.model_server import Fail, Say

WRITE = {"file_path": "a.txt", "content": "hi"}
AS_JSON = json.dumps({"name": "write_file", "arguments": WRITE})
ANSWER = '{"thought": "", "action": {"answer": "Done."}}'


@pytest.mark.parametrize(
    "text",
    [
        AS_JSON,
        f"```json\n{AS_JSON}\n```",
        f"I will write it.\n<tool_call>\n{AS_JSON}\n</tool_call>",
        f"[TOOL_CALLS] [{AS_JSON}]",
        json.dumps({"type": "function", "function": {"name": "write_file", "arguments": json.dumps(WRITE)}}),
        "<|python_tag|>" + json.dumps({"name": "write_file", "parameters": WRITE}),
    ],
)
def test_a_call_written_as_text_is_recovered(text):
    call = recover(text, {"write_file"})[-1]
    assert (call.name, call.arguments) == ("write_file", WRITE)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (f"For example:\n```\n{AS_JSON}\n```", "maybe"),
        (f"The log holds {AS_JSON}, which failed.", "maybe"),
        (AS_JSON[:-5], "certain"),
        ('write_file(file_path="a.txt", content="hi")', "certain"),
        ("<function=write_file>\n<parameter=file_path>a.txt", "certain"),
        ('{"name": "Ada", "arguments": 3}', ""),
        ("write_file replaces a file.", ""),
    ],
)
def test_what_cannot_be_recovered_is_never_run(text, verdict):
    assert not recover(text, {"write_file"}) and looks_like_call(text, {"write_file"}) == verdict


async def test_a_self_hosted_model_that_writes_a_call_as_text_moves_to_a_schema(rig, world, model):
    model.queue(f"```json\n{AS_JSON}\n```", ANSWER)
    row = await rig.turn("go")
    assert (world.workspace / "a.txt").read_text() == "hi" and rig.history(row.id)[-1]["content"] == "Done."
    assert "response_format" in model.requests[1].body and not model.requests[1].tool_names


async def test_a_broken_call_is_asked_for_again_and_then_fails_the_turn(rig, model):
    model.queue(*[AS_JSON[:-5]] * 3)
    await rig.start(tool_mode="native")
    row = await rig.turn("go")
    assert (row.status, row.code) == ("failed", "call_as_text") and "real tool call" in model.requests[1].last_text


async def test_an_answer_that_quotes_a_call_stands_once_it_is_repeated(rig, world, model):
    model.queue(*[f"The log holds {AS_JSON}, which failed."] * 2)
    await rig.start(tool_mode="native")
    assert (await rig.turn("go")).status == "completed" and not (world.workspace / "a.txt").exists()


async def test_the_words_before_a_call_that_the_server_lost_are_no_answer(rig, world, model):
    lost = Say("I will write it.", stop="function_call_filter: MALFORMED_FUNCTION_CALL")
    model.queue(lost, Say(AS_JSON, stop="tool_use"), "Done.")
    await rig.start(tool_mode="native")
    assert (await rig.turn("go")).status == "completed" and (world.workspace / "a.txt").read_text() == "hi"


async def test_the_user_is_told_when_a_server_refuses_the_schema(rig, model):
    model.queue(Fail(400, "invalid JSON schema in format"), ANSWER)
    await rig.start(tool_mode="json")
    notices = [entry.text for entry in rig.entries((await rig.turn("go")).id) if entry.kind == "notice"]
    assert any("refused the schema" in text for text in notices)


@pytest.mark.parametrize("claim", ["I have created a.txt.", "I’ve created a.txt."])
async def test_a_claimed_change_that_no_call_made_goes_back_to_the_model(rig, world, model, claim):
    model.queue(claim, Say(calls=[("write_file", WRITE)]), "I have created a.txt.")
    await rig.turn("go")
    assert (world.workspace / "a.txt").exists() and len(model.requests) == 3


async def test_a_claim_after_a_failed_edit_is_challenged_once_and_then_flagged(rig, model):
    edit = ("edit_file", {"file_path": "missing", "old_string": "a", "new_string": "b"})
    model.queue(Say(calls=[edit]), "The file has been updated.", "The file has been updated.")
    row = await rig.turn("go")
    assert len(model.requests) == 3 and "no call" in rig.entries(row.id)[-2].text
