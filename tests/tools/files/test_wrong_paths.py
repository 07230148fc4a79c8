import pytest

from deep_worker.tools.base import ToolError


async def call(bench, name, **arguments):
    await bench.action(name, **arguments)
    return await bench.run(name, **arguments)


@pytest.mark.parametrize("given", ["parser.py", "src/parsre.py", "SRC/Parser.py", "/made/up/src/parser.py"])
async def test_a_wrong_path_gets_the_likely_one(bench, given):
    bench.put("src/parser.py")
    for name, more in [("read_file", {}), ("edit_file", {"old_string": "a", "new_string": "b"})]:
        with pytest.raises(ToolError, match=r"Did you mean src/parser\.py\?"):
            await call(bench, name, file_path=given, **more)


@pytest.mark.parametrize("name", ["ls", "glob", "grep"])
async def test_a_wrong_folder_gets_the_likely_one(bench, name):
    bench.put("app/tests/a.py")
    with pytest.raises(ToolError, match=r"Did you mean app/tests\?"):
        await call(bench, name, path="test", pattern="a")


async def test_a_new_file_under_a_made_up_prefix(bench):
    bench.put("src/a.py")
    with pytest.raises(ToolError, match=r"Did you mean src/fresh\.txt\?"):
        await call(bench, "write_file", file_path="/made/up/src/fresh.txt", content="")


async def test_editing_a_missing_file_points_to_write_file(bench):
    with pytest.raises(ToolError, match="use write_file"):
        await call(bench, "edit_file", file_path="new.py", old_string="", new_string="b")
