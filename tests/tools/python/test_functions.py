import asyncio
import functools
import inspect
import os
import sys
import threading
from datetime import date
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from deep_worker.errors import Refused
from deep_worker.tools.base import ToolError
from deep_worker.tools.python import functions
from deep_worker.tools.python.functions import function_tool, load_tools

CONTEXT = SimpleNamespace(settings=SimpleNamespace(env={}), workspace=SimpleNamespace(worktree=None))


class Line(BaseModel):
    day: date


async def use(tool, **arguments):
    return await tool.run(tool.parse(arguments), CONTEXT)


async def test_the_schema_and_the_values_follow_the_signature():
    kept = []

    def book(
        line: "Line", /, json: Annotated[int, Field(description="How many.")], _id: str | None,
        kind: Literal["a", "b"] = "a", *, sink: list[int] = kept, size: int = Field(3, gt=0), **rest,
    ):  # fmt: skip
        """Book a line.

        Args:
            kind: Which ledger.
        """
        sink.append(json)
        return {"line": line, "year": line.day.year, "id": _id, "kind": kind, "size": size}

    tool = function_tool(book)
    schema = tool.spec.schema
    assert (tool.name, tool.spec.description, schema["required"]) == ("book", "Book a line.", ["line", "json", "_id"])
    assert schema["properties"]["json"] == {"type": "integer", "description": "How many."}
    assert schema["properties"]["kind"]["description"] == "Which ledger."
    output = await use(tool, line={"day": "2026-01-02"}, json=2, _id=None, kind=None)
    assert output.data == {"line": {"day": "2026-01-02"}, "year": 2026, "id": None, "kind": "a", "size": 3}
    assert kept == [2]
    with pytest.raises(
        ToolError, match=r"json: required, but missing.*size: .*p0: .*takes: line, json, _id, kind \(opt"
    ):
        tool.parse({"line": {"day": "2026-01-02"}, "_id": "x", "size": 0, "p0": 1})
    assert "json" not in function_tool(functools.partial(book, json=1)).spec.schema["properties"]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.sets(st.sampled_from([name for name in dir(BaseModel) if name[:2] != "__"] + ["p0", "p1", "title", "é"])))
def test_any_parameter_name_reaches_the_function(names):
    def echo(**arguments):
        return arguments

    only = inspect.Parameter.KEYWORD_ONLY
    echo.__signature__ = inspect.Signature([inspect.Parameter(name, only, annotation=str) for name in names])
    tool, arguments = function_tool(echo), {name: name for name in names}
    assert set(tool.spec.schema["properties"]) == names
    assert asyncio.run(tool.run(tool.parse(arguments), CONTEXT)).data == arguments


@pytest.mark.parametrize("error", [KeyError("x"), SystemExit(3), asyncio.CancelledError(), KeyboardInterrupt()])
async def test_whatever_a_function_raises_is_an_error_result(error):
    def sync():
        raise error

    async def coroutine():
        raise error

    for fn in (sync, coroutine):
        output = await use(function_tool(fn))
        assert (output.status, output.text.partition(":")[0]) == ("error", type(error).__name__)


async def test_return_values_become_text():
    for value, text in [(None, "Done."), ("a\n", "a\n"), ([float("nan"), "é"], '[null, "é"]'), (b"\xff", r"b'\xff'")]:

        def give(value=None, *, _made=value):
            return _made

        assert (await use(function_tool(functools.partial(give, _made=value)))).text == text


def test_what_a_model_cannot_call_is_refused():
    def opaque(lock: threading.Thread): ...
    def unknown(x: "Missing"): ...  # noqa: F821
    def lazy():
        yield

    for fn, words in [
        (lambda: 1, "not a tool"),
        ("ls", "not a tool"),
        (opaque, "Annotate"),
        (unknown, "Missing"),
        (lazy, "gen"),
    ]:
        with pytest.raises(Refused, match=words):
            function_tool(fn)


async def test_slow_sync_tools_stall_neither_the_executor_nor_a_cancel():
    release, entered = threading.Event(), threading.Barrier(41)

    def slow():
        entered.wait(30)
        release.wait(60)

    tool = function_tool(slow)
    calls = [asyncio.create_task(use(tool)) for _ in range(40)]  # more than any default executor has threads
    await asyncio.sleep(0)
    await asyncio.to_thread(entered.wait, 30)
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    assert all(call.cancelled() for call in calls)
    release.set()


async def test_folders_do_not_mix_and_an_edit_is_picked_up(tmp_path):
    async def answers(tools):
        return [(await use(tool)).text for tool in tools]

    path, loaded = list(sys.path), {}
    for name in "ab":
        (tmp_path / name / "kit").mkdir(parents=True)
        (tmp_path / name / "kit/late.py").write_text(f"WHO = '{name}'\n")
        (tmp_path / name / "json.py").write_text("raise SystemExit('an installed module must win')\n")
        (tmp_path / name / "mine.py").write_bytes(
            b"\xef\xbb\xbfimport json\r\n"
            b"def who():\r\n    import kit.late\r\n    return kit.late.WHO\r\nALL = [who]\r\n"
        )
        loaded[name], _ = load_tools(["mine:ALL"], str(tmp_path / name))
    assert await answers(loaded["a"] + loaded["b"]) == ["a", "b"]
    late = tmp_path / "a/kit/late.py"
    stat = late.stat()
    late.write_text("WHO = 'c'\n")
    os.utime(late, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    again, _ = load_tools([f"{tmp_path}/a/mine.py:who"], str(tmp_path / "b"))
    assert await answers(again + loaded["a"]) == ["c", "a"]
    assert sys.path == path


@pytest.mark.parametrize(
    ("specs", "words"),
    [
        (["absent:x"], "no module is named 'absent'. Install it"),
        (["good:tow"], "Its functions: two"),
        (["good:NUMBER"], "7 is not a tool"),
        (["good:two", "good:ALL"], "named two already"),
        (["quits:x"], r"importing it failed \(SystemExit: 4\)"),
        (["/gone/tools.py:x"], "FileNotFoundError"),
    ],
)
def test_a_bad_spec_is_refused(tmp_path, specs, words):
    (tmp_path / "good.py").write_text("def two(): return 2\nALL = [two]\nNUMBER = 7\n")
    (tmp_path / "quits.py").write_text("raise SystemExit(4)\n")
    with pytest.raises(Refused, match=words):
        load_tools(specs, str(tmp_path))


def test_entry_points_give_tools_and_a_broken_one_a_warning(tmp_path, monkeypatch, request):
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[deep_worker.tools]\ngood = plug_in:ping\nbad = plug_in:absent\n")
    (tmp_path / "plug_in.py").write_text("def ping(): return 'pong'\n")
    monkeypatch.syspath_prepend(tmp_path)
    functions._installed.cache_clear()
    request.addfinalizer(functions._installed.cache_clear)
    tools, warnings = load_tools([], str(tmp_path))
    assert [tool.name for tool in tools] == ["ping"]
    assert len(warnings) == 1 and "Entry point bad" in warnings[0]
    assert "its name is taken" in load_tools(["plug_in:ping"], str(tmp_path))[1][1]
