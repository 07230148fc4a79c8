import asyncio
import base64
import json
import os
import random
import re

import pytest

from deep_worker.safety.paths import Workspace
from deep_worker.tools.base import ToolError
from tests.pictures import picture_bytes


async def test_wrong_arguments_say_what_is_right(bench):
    with pytest.raises(ToolError) as error:
        await bench.run("read_file", path="a", limit="many")
    for part in ("file_path: required", "path: no such argument", "limit: Input should", "offset (optional)"):
        assert part in str(error.value)


async def test_null_leaves_an_optional_argument_out(bench):
    assert await bench.text("ls", path=None) == "(empty folder)"


async def test_schemas_have_no_titles_or_null_choices(bench):
    assert not re.search('"title"|anyOf', json.dumps([tool.spec.schema for tool in bench.tools.values()]))


@pytest.mark.parametrize("path", ["../secret", "link", "up/secret", "~/secret", "state/config.json", "a\0"])
async def test_every_tool_stays_inside(bench, path):
    secrets = [bench.put("../secret", "key"), bench.put("state/config.json", "key")]
    (bench.root / "link").symlink_to("../secret")
    (bench.root / "up").symlink_to("..")
    for name, arguments in {
        "read_file": {"file_path": path},
        "write_file": {"file_path": path, "content": "x"},
        "edit_file": {"file_path": path, "old_string": "key", "new_string": "x"},
        "ls": {"path": path},
        "glob": {"path": path, "pattern": "*"},
        "grep": {"path": path, "pattern": "key"},
    }.items():
        with pytest.raises(ToolError, match=r"outside the workspace|state folder|NUL"):
            await bench.run(name, **arguments)
    assert [secret.read_text() for secret in secrets] == ["key", "key"]
    assert (await bench.text("grep", pattern="key")).startswith("No matches.")
    assert "state" not in await bench.text("ls") + await bench.text("glob", pattern="**")


async def test_the_open_parts_of_the_state_folder(bench):
    saved = str(bench.put("state/a/spill/t/1", "found"))
    assert await bench.text("grep", pattern="fo", path=str(bench.context.spill)) == "state/a/spill/t/1:1:found"
    with pytest.raises(ToolError, match="read-only"):
        await bench.run("write_file", file_path=saved, content="")
    await bench.run("write_file", file_path="state/a/agent.md", content="note")
    assert (bench.state / "a/agent.md").stat().st_mode & 0o777 == 0o600


async def test_which_writes_ask(bench):
    async def asks(path):
        return (await bench.action("write_file", file_path=path, content="")).asks

    (bench.root / "hooks").symlink_to(".git/hooks")
    assert await asks(".git/config") and await asks("sub/.GIT/x") and await asks("hooks/pre-commit")
    assert not await asks(".gitignore")
    bench.context.workspace = Workspace(bench.root, bench.state, user_home=bench.root)
    assert "home" in await asks("a")
    bench.context.workspace = Workspace(bench.root.parents[-1], bench.state)
    assert "whole" in await asks(str(bench.root / "a"))


async def test_read_lines(bench):
    bench.put("a", "\ufeffone\r\ntwo\fstill\nthree")
    assert await bench.text("read_file", file_path="a") == "1\tone\n2\ttwo\fstill\n3\tthree"
    text = await bench.text("read_file", file_path="a", offset=2, limit=1)
    assert text == "2\ttwo\fstill\n[More follows: the file has 3 lines. Continue with offset=3.]"
    with pytest.raises(ToolError, match="last line is 3"):
        await bench.run("read_file", file_path="a", offset=9)


async def test_following_the_notes_reads_the_whole_file(bench):
    rng = random.Random(1)
    lines = ["".join(rng.choices("aé😀 ", k=rng.choice([0, 5, *range(114, 122), 900]))) for _ in range(60)]
    bench.put("a", "".join(line + rng.choice(["\n", "\r\n"]) for line in lines))
    bench.set(max_result=200)
    got, where = [""] * len(lines), {"offset": 1}
    while where:
        text = await bench.text("read_file", file_path="a", **where)
        assert len(text) <= 200
        for number, row in re.findall(r"(?m)^(\d+)\t(.*)", text):
            got[int(number) - 1] += row
        where = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", text)}
    assert got == lines


async def test_what_is_not_text_is_refused(bench):
    os.mkfifo(bench.root / "pipe")
    bench.put("binary", b"\x7fELF\0")
    bench.put("wide", "text".encode("utf-16"))
    for path, cause in {
        "pipe": "pipe",
        "binary": "binary",
        "wide": "UTF-16",
        ".": "folder",
        "no": "No such",
    }.items():
        with pytest.raises(ToolError, match=cause):
            await bench.run("read_file", file_path=path)
        with pytest.raises(ToolError, match=cause):
            await bench.run("edit_file", file_path=path, old_string="a", new_string="b")
    assert (await bench.text("grep", pattern="ELF")).startswith("No matches.")


@pytest.mark.parametrize("kind", ["png", "gif", "jpeg", "webp"])
async def test_images(bench, kind):
    bench.put("picture", picture_bytes(3, 2, kind))
    output = await bench.run("read_file", file_path="picture")
    assert output.text == f"picture: image/{kind}, 3x2"
    assert base64.b64decode(output.images[0].base64) == picture_bytes(3, 2, kind)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\nb\r\nc\r\nd\r\n", b"a\r\nB\r\nnew\r\nC\r\nd\r\n"),
        (b"\xef\xbb\xbfa\xe9\nb\r\nc\nd\r", b"\xef\xbb\xbfa\xe9\nB\r\nnew\r\nC\nd\r"),
    ],
)
async def test_an_lf_edit_keeps_every_other_byte(bench, before, after):
    path = bench.put("a", before)
    path.chmod(0o751)
    arguments = {"file_path": "a", "old_string": "b\nc", "new_string": "B\nnew\nC"}
    tool = bench.tools["edit_file"]
    preview = await tool.preview(tool.parse(arguments), bench.context)
    assert path.read_bytes() == before and "-b\n-c\n+B\n+new\n+C\n" in preview.text
    assert (await bench.run("edit_file", **arguments)).detail == {"diff": preview.text, "path": "a"}
    assert (path.read_bytes(), path.stat().st_mode & 0o777, os.listdir(bench.root)) == (after, 0o751, ["a"])


async def test_random_edits(bench):
    rng = random.Random(2)
    for _ in range(200):
        head, old, tail = ("".join(rng.choices(["x", "é", "\n", "\r\n"], k=rng.randrange(8))) for _ in range(3))
        old = rng.choice(["", "\r\n", "\n"]) + f"<{old}>" + rng.choice(["", "\r\n", "\n"])
        new, times = "".join(rng.choices("y\n", k=rng.randrange(6))), rng.choice([1, 3])
        path = bench.put("a", (head + old + tail) * times)
        plain = old.replace("\r\n", "\n")
        await bench.run("edit_file", file_path="a", old_string=plain, new_string=new, replace_all=times > 1)
        assert re.fullmatch((head + new.replace("\n", "\r?\n") + tail) * times, path.read_bytes().decode())


async def test_a_failed_edit_changes_nothing(bench):
    path = bench.put("a", "xxx\n\tif a:\n")
    for old, cause in {"xx": "2 times", "  if a:": "whitespace", "zzz": "not in", "new": "the same"}.items():
        with pytest.raises(ToolError, match=cause):
            await bench.run("edit_file", file_path="a", old_string=old, new_string="new")
    assert path.read_text() == "xxx\n\tif a:\n"


async def test_edits_at_once_all_land(bench):
    path = bench.put("a", "".join(f"<{n}>" for n in range(10)))
    await asyncio.gather(
        *(bench.run("edit_file", file_path="a", old_string=f"<{n}>", new_string=str(n)) for n in range(10))
    )
    assert path.read_text() == "0123456789"


async def test_write_keeps_links_bom_and_line_ends(bench):
    await bench.run("write_file", file_path="new/a", content="\ufeffa\r\n")
    (bench.root / "link").symlink_to("new/a")
    await bench.run("write_file", file_path="link", content="b\nc\n")
    assert (bench.root / "new/a").read_bytes() == b"\xef\xbb\xbfb\r\nc\r\n"


async def test_diffs_are_numbered_and_bounded(bench):
    bench.put("a", "".join(f"line {n}\n" for n in range(1, 20_000)))
    output = await bench.run("edit_file", file_path="a", old_string="line 9000\n", new_string="x\n")
    assert "@@ -8997,7 +8997,7 @@\n line 8997\n" in output.detail["diff"]
    output = await bench.run("edit_file", file_path="a", old_string="line", new_string="x", replace_all=True)
    assert len(output.detail["diff"]) == 50_000


async def test_ls_takes_a_pattern(bench):
    for name in ("a.txt", ".b.txt", "c.py", "deep/d.txt"):
        bench.put(name, "")
    assert await bench.text("ls", pattern="*.txt") == ".b.txt (0 bytes)\na.txt (0 bytes)"
    assert len((await bench.text("ls")).splitlines()) == 4
