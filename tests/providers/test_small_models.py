"""A model that its server calls small gets JSON mode, plain tools and steering, with no flag."""

import json

import pytest

ANSWER = '{"thought": "", "action": {"answer": "Done."}}'


def call(tool, **arguments):
    return json.dumps({"thought": "", "action": {"tool": tool, "arguments": arguments}})


def allowed(request):
    """Map each tool that the request's schema lets the model call to its arguments."""
    *calls, _ = request.body["response_format"]["json_schema"]["schema"]["properties"]["action"]["anyOf"]
    return {one["properties"]["tool"]["enum"][0]: [*one["properties"]["arguments"]["properties"]] for one in calls}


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
