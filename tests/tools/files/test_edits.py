import pytest

from deep_worker.tools.base import ToolError


def edit(old, new):
    return {"old_string": old, "new_string": new}


@pytest.mark.parametrize(
    "given", [{"edits": [edit("a", "x"), edit("c", "z")]}, edit("a", "x") | {"edits": [edit("c", "z")]}]
)
async def test_several_edits_at_once(bench, given):
    path = bench.put("f", "a\nb\nc\n")
    await bench.run("edit_file", file_path="f", **given)
    assert path.read_text() == "x\nb\nz\n"


async def test_one_miss_stops_every_edit(bench):
    path = bench.put("f", "a\nb\n")
    with pytest.raises(ToolError, match="edit 2 of 2 failed: old_string is not in the file"):
        await bench.run("edit_file", file_path="f", edits=[edit("a", "x"), edit("q", "z")])
    assert path.read_text() == "a\nb\n"


async def test_an_edit_shows_its_result(bench):
    bench.put("f", "".join(f"line {n}\n" for n in range(1, 21)))
    rows = (await bench.text("edit_file", file_path="f", **edit("line 10", "ten"))).split("\n")[1:]
    assert rows == [f"{n}\t{'ten' if n == 10 else f'line {n}'}" for n in range(7, 14)]


async def test_line_numbers_are_taken_off(bench):
    path = bench.put("f", "a\n  b\nc\n")
    await bench.run("edit_file", file_path="f", **edit("2\t  b\n3\tc", "2\t  x\n3\tc"))
    assert path.read_text() == "a\n  x\nc\n"


async def test_a_first_column_is_not_taken_for_a_line_number(bench):
    bench.put("f", "7\tfig\n")
    with pytest.raises(ToolError, match="not in the file"):
        await bench.run("edit_file", file_path="f", **edit("8\tfig", "8\tplum"))
