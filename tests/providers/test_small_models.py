"""A model that its server calls small gets JSON mode, plain tools and steering, with no flag."""

import json

import pytest

from deep_worker.config.options import rule as parse_rule
from tests.fakes.model_server import Say

ANSWER = '{"thought": "", "action": {"answer": "Done."}}'


def call(tool, **arguments):
    return json.dumps({"thought": "", "action": {"tool": tool, "arguments": arguments}})


def allowed(request):
    """Map each tool that the request's schema lets the model call to its arguments."""
    *calls, _ = request.body["response_format"]["json_schema"]["schema"]["properties"]["action"]["anyOf"]
    return {one["properties"]["tool"]["enum"][0]: [*one["properties"]["arguments"]["properties"]] for one in calls}


def may_answer(request):
    last = request.body["response_format"]["json_schema"]["schema"]["properties"]["action"]["anyOf"][-1]
    return "answer" in last["properties"]


@pytest.fixture
def small(model):
    model.tell_window, model.meta = True, {"n_params": 3_000_000_000}
    return model


async def test_it_gets_few_arguments_examples_and_its_job_again(rig, world, small):
    small.queue(call("write_file", file_path="a.txt", content="hi"), ANSWER)
    await rig.start()
    assert (await rig.turn("Write a.txt.")).status == "completed" and (world.workspace / "a.txt").read_text() == "hi"
    first, second = small.requests
    assert allowed(first)["grep"] == ["pattern"] and not {"task", "glob"} & allowed(first).keys()
    assert "# Examples" in first.system and "The job: Write a.txt." in second.last_text


async def test_a_tool_that_repeats_itself_is_withheld_until_another_call_works(rig, small):
    small.queue(call("ls"), call("ls"), call("grep", pattern="x"), ANSWER)
    await rig.start()
    await rig.turn("go")
    assert ["ls" in allowed(request) for request in small.requests] == [True, True, False, True]
    assert len({request.system for request in small.requests}) == 1
    assert [len(request.messages) for request in small.requests] == [1, 3, 5, 7]


async def test_a_tool_that_fails_twice_is_withheld(rig, small):
    small.queue(call("read_file", file_path="a"), call("read_file", file_path="b"), ANSWER)
    await rig.start()
    await rig.turn("go")
    assert ["read_file" in allowed(request) for request in small.requests] == [True, True, False]


async def test_a_large_model_keeps_native_calls_and_every_argument(rig, model):
    model.tell_window, model.meta = True, {"n_params": 30_000_000_000}
    await rig.start()
    await rig.turn("go")
    assert "task" in model.requests[0].tool_names and b"files_only" in model.requests[0].raw


async def test_its_write_cannot_erase_lines_of_a_file_that_it_has_read(rig, world, small):
    (path := world.workspace / "list").write_text("one\ntwo\n")
    writes = [call("write_file", file_path="list", content=text) for text in ("three\n", "one\ntwo\nthree\n")]
    small.queue(call("read_file", file_path="list"), *writes, ANSWER)
    await rig.start()
    await rig.turn("go")
    assert "would erase" in small.requests[2].last_text and path.read_text() == "one\ntwo\nthree\n"


async def edited(rig, world, small, name, text, *calls):
    """Have the model read a file and then make the calls. Returns the file's bytes and the last result."""
    (path := world.workspace / name).write_bytes(text)
    small.queue(
        call("read_file", file_path=name), *(call(tool, file_path=name, **rest) for tool, rest in calls), ANSWER
    )
    await rig.start()
    await rig.turn("go")
    return path.read_bytes(), small.requests[-1].last_text


@pytest.mark.parametrize(
    "text, old, new, result",
    [
        (b"def f():\r\n    return 1\r\n", "def f(): return 1", "def f(): return 2", b"def f():\r\n    return 2\r\n"),
        (b'x = "a b"\ny = 1\n', "x = 'a b'", "x = 'a c'", b'x = "a c"\ny = 1\n'),
        (b'x = {\n "a": 1,\n "b": 1}', '{"b": 1}', '{"b": 2}', b'x = {\n "a": 1,\n "b": 2}'),
        (b"one\ntwo\nthree\n", "one two three", "one six three", b"one\nsix\nthree\n"),
        (b"ab\ncd\nab\ncd\n", "ab cd", "ab ef", b"ab\ncd\nab\ncd\n"),  # two places fit, so neither changes
    ],
)
async def test_an_edit_that_misspells_whitespace_or_quotes_changes_only_what_it_meant(
    rig, world, small, text, old, new, result
):
    assert (await edited(rig, world, small, "a.py", text, ("edit_file", {"old_string": old, "new_string": new})))[
        0
    ] == result


@pytest.mark.parametrize(
    "name, text, old, new",
    [("a.json", b'{"a": 1}', "1}", "1"), ("a.py", b"f(1)\n", "1)", "1"), ("a.toml", b"a = 1", "= 1", "1")],
)
async def test_it_cannot_break_the_syntax_of_a_file(rig, world, small, name, text, old, new):
    data, told = await edited(rig, world, small, name, text, ("edit_file", {"old_string": old, "new_string": new}))
    assert data == text and "would no longer parse" in told


async def test_its_write_may_change_a_line(rig, world, small):
    write = "write_file", {"content": "size = 2\nname = x\n"}
    assert (await edited(rig, world, small, "a", b"size = 1\nname = x\n", write))[0] == b"size = 2\nname = x\n"


@pytest.mark.parametrize("text, result", [(b"a\r\nb", b"a\r\nb\r\nc\r\n"), (b"\xe9\n", b"\xe9\nc\n"), (b"", b"c\n")])
async def test_appending_adds_whole_lines_in_the_files_style(rig, world, small, text, result):
    assert (await edited(rig, world, small, "a", text, ("append_file", {"content": "c"})))[0] == result


@pytest.mark.parametrize("rule", ["Edit", "Edit(a)", "write_file(a)", "edit_file", "append_file", "append_file(a)"])
async def test_a_rule_against_edits_binds_appending(rig, world, model, rule):
    (path := world.workspace / "a").write_text("one\n")
    model.queue(Say("", [("append_file", {"file_path": "a", "content": "two"})]), "Done.")
    await rig.start(skip_permissions=False, deny=[parse_rule(rule)])
    await rig.turn("go")
    assert path.read_text() == "one\n" and "denies this call" in model.requests[1].last_text


async def test_it_is_told_at_once_that_an_editor_cannot_run(rig, small):
    small.queue(call("execute", command="vim a.txt"), ANSWER)
    await rig.start()
    await rig.turn("go")
    assert "an editor needs a terminal" in small.requests[1].last_text


@pytest.mark.parametrize(
    "blind",
    [
        call("edit_file", file_path="a.txt", old_string="one", new_string="two"),
        call("execute", command="sed -i s/one/two/ a.txt"),
    ],
)
async def test_a_change_to_a_file_that_it_has_not_seen_becomes_a_read(rig, world, small, blind):
    (path := world.workspace / "a.txt").write_text("one\n")
    small.queue(blind, blind, ANSWER)
    await rig.start()
    await rig.turn("go")
    assert '"read_file"' in small.requests[1].messages[1]["text"] and "1\tone" in small.requests[1].last_text
    assert path.read_text() == "two\n"


async def test_a_search_becomes_a_read_of_the_small_files_that_the_job_names(rig, world, small):
    (world.workspace / "a.txt").write_text("one\n")
    (world.workspace / "big.txt").write_text("two\n" * 1000)
    small.queue(call("read_file", file_path=str(world.workspace / "a.txt")), call("grep", pattern="two"), ANSWER)
    await rig.start()
    await rig.turn("Compare a.txt with big.txt.")
    assert "1000 lines match, such as:\nbig.txt:1:two\n" in small.requests[2].last_text
    small.queue(call("grep", pattern="error"), ANSWER)
    await rig.turn("Repair a.txt.")
    assert "1\tone" in small.requests[-1].last_text


async def test_an_edit_that_replaces_nothing_appends(rig, world, small):
    edit = "edit_file", {"old_string": "", "new_string": "two"}
    assert (await edited(rig, world, small, "a", b"one\n", edit))[0] == b"one\ntwo\n"


async def test_its_write_cannot_put_one_function_in_the_place_of_another(rig, world, small):
    old, write = b"def f(x):\n    return x[0]\n", ("write_file", {"content": "def g(x):\n    return x[-1]\n"})
    assert (await edited(rig, world, small, "a.py", old, write))[0] == old


async def test_it_is_told_how_many_lines_a_command_gave(rig, small):
    small.queue(call("execute", command="seq 7"), call("execute", command="seq 7; seq 3 >&2"), ANSWER)
    await rig.start()
    await rig.turn("go")
    assert "7\n[These are 7 lines.]" in small.requests[1].last_text and "These are" not in small.requests[2].last_text


async def test_after_an_unfounded_claim_it_must_make_a_call(rig, small):
    small.queue(ANSWER.replace("Done.", "I have added it."), call("ls"), ANSWER)
    await rig.start()
    await rig.turn("go")
    assert [may_answer(request) for request in small.requests] == [True, False, True]


async def test_it_must_run_a_failed_command_again_after_its_repair(rig, world, small):
    check = call("execute", command="test -f made")
    small.queue(check, call("write_file", file_path="made", content="x"), ANSWER, check, ANSWER)
    await rig.start()
    assert (await rig.turn("go")).status == "completed" and len(small.requests) == 5
    assert "run `test -f made` again" in small.requests[3].last_text and not may_answer(small.requests[3])
