import asyncio
import random
import subprocess
import threading

import pytest

from deep_worker.safety import secrets
from deep_worker.tools.base import ToolError
from deep_worker.tools.files import matches, walk
from deep_worker.tools.limits import OutOfTime, in_thread
from tests.tools.files.test_users_files import pdf


async def test_ignore_rules_agree_with_git(bench):
    def git(*arguments):
        env = bench.context.env | {"GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *arguments], cwd=bench.root, env=env, text=True)

    git("init", "-q")
    folders = ["", "a/", "a/b/", "b/", "b/a/"]
    for folder in folders:
        for name in ("x.py", "y.log", "z"):
            bench.put(folder + name)
    rules = "* */ ** **/ *.log *.py a a/ /a b/ a/** a/* **/b a/**/z /z z/ a/b [xy].* ?".split()  # noqa: SIM905
    rng = random.Random(3)
    for _ in range(60):
        for folder in folders[:3]:
            lines = [rng.choice(["", "!"]) + rule for rule in rng.sample(rules, rng.randrange(4))]
            bench.put(f"{folder}.gitignore", rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines))
        found = (await bench.text("glob", pattern="*")).split("\n")
        expected = git("ls-files", "-o", "--exclude-standard").split()
        assert sorted(name for name in found if " " not in name) == expected


@pytest.mark.parametrize("rule", ["Icon\r\r", "Icon[\r]"])
async def test_the_usual_rule_for_macos_icons_hides_no_folder_named_icon(bench, rule):
    for name in ("Icon\r", "ui/Icon/a.ts"):
        bench.put(name)
    bench.put(".gitignore", f"{rule}\n.gitignore\n".encode())
    assert await bench.text("glob", pattern="*") == "ui/Icon/a.ts"


async def test_outer_rules_do_not_hold_deep_in_a_nested_repository_or_an_ignored_folder(bench):
    for name in ("nested/.git/HEAD", "nested/src/a.log", "modules/one/dist/b.js", "src/deep/c.log", "src/deep/d"):
        bench.put(name)
    bench.put(".gitignore", "*.log\ndist\nmodules/\n")
    for path, expected in [("nested/src", "a.log"), ("modules/one", "dist/b.js"), ("src/deep", "d")]:
        assert await bench.text("glob", pattern="*", path=path) == f"{path}/{expected}"


async def test_glob(bench):
    for name in ("a.py", "src/b.py", "src/deep/c.ts", "src/d.log", "build/e.py"):
        bench.put(name)
    bench.put(".gitignore", "*.log\nbuild/\n")
    for pattern, path, expected in [
        ("*.py", ".", "a.py src/b.py"),
        ("./*.py", ".", "a.py"),
        ("src/*", ".", "src/b.py"),
        (f"{bench.root}/src/**/*.{{py,ts}}", ".", "src/b.py src/deep/c.ts"),
        ("**/*", "src", "src/b.py src/deep/c.ts"),
        ("*", "build", "build/e.py"),
    ]:
        assert (await bench.text("glob", pattern=pattern, path=path)).split() == expected.split()
    assert await bench.text("ls", path="src") == "b.py (0 bytes)\nd.log (0 bytes)\ndeep/"


async def test_grep_numbers_lines_across_blocks(bench):
    bench.put("a.py", "\ufeffhit\r\n" + "miss\n" * 100_000 + "HIT")
    bench.put("b.js", "hit")
    assert await bench.text("grep", pattern="(?i)^hit$", glob="*.py") == "a.py:1:hit\na.py:100002:HIT"


async def test_grep_shows_the_part_of_a_long_line_that_matches(bench):
    bench.put("b.js", "x" * 100_000 + "hit" + "x" * 100_000)
    assert await bench.text("grep", pattern="hit", path="b.js") == f"b.js:1:…{'x' * 100}hit{'x' * 297}…"


async def test_grep_cuts_a_long_list(bench):
    bench.put("a", "hit\n" * 10_000)
    text = await bench.text("grep", pattern="hit", limit=10_000)
    assert len(text) <= 50_000 and "[Cut after" in text


async def test_grep_searches_a_named_binary_file_but_refuses_utf16(bench):
    bench.put("binary", b"hit\0")
    bench.put("wide", "hit".encode("utf-16"))
    assert (await bench.text("grep", pattern="hit", path="binary")).startswith("binary:1:hit")
    with pytest.raises(ToolError, match="UTF-16"):
        await bench.run("grep", pattern="hit", path="wide")


@pytest.mark.parametrize("others", [0, 250])  # past 200 files, ripgrep sifts them first
async def test_grep_names_the_files_whose_text_it_cannot_see(bench, others):
    for number in range(others):
        bench.put(f"{number}.txt")
    bench.put("a.pdf", pdf("x"))
    bench.put("b.PDF", pdf("x", start=b"\0"))
    bench.put("c.DOCX", b"PK\3\4\0")
    bench.put("d.jar", b"PK\3\4\0")
    bench.put("e.csv", "Name\nGröße\n".encode("cp1252"))
    text = await bench.text("grep", pattern="Größe")
    assert "Skipped a.pdf, b.PDF: in PDF" in text and "Skipped c.DOCX: " in text and "d.jar" not in text
    assert "Skipped e.csv: not UTF-8" in text and "e.csv:1:Name" in await bench.text("grep", pattern="Name")
    with pytest.raises(ToolError, match="read_file"):
        await bench.run("grep", pattern="x", path="a.pdf")


async def test_a_filter_that_leaves_no_file_is_not_taken_for_absence(bench):
    bench.put(".gitignore", "*.log")
    bench.put("run.log", "ERROR")
    assert "Ignored files" in await bench.text("grep", pattern="ERROR", glob="*.log")
    assert "empty" not in await bench.text("ls", pattern="*.py")


async def test_cutting_a_long_line_leaves_no_half_of_a_key(bench, monkeypatch):
    monkeypatch.setattr(secrets, "_keys", (key := "sk-made-up-0123456789",))
    bench.put("a", f"hit{'.' * 380}{key}\n{key}{'.' * 90}hit{'.' * 400}\n")
    text = await bench.text("grep", pattern="hit")
    assert text.count("hit") == 2 and "made-up" not in text and "789" not in text


@pytest.mark.parametrize(("pattern", "cause"), [("(", "not a valid"), ("((a{999}){999}){999}", "too large")])
async def test_grep_refuses_a_bad_pattern(bench, pattern, cause):
    with pytest.raises(ToolError, match=cause):
        await bench.run("grep", pattern=pattern)


async def test_a_slow_pattern_is_stopped(bench, monkeypatch):
    monkeypatch.setattr(walk, "MATCH_SECONDS", 0.05)
    bench.put("a", "a" * 200 + "!")
    assert "too slow" in await bench.text("grep", pattern="^(a|aa)+$")


async def test_a_search_has_a_deadline(bench):
    bench.put("a")
    bench.set(command_timeout=1e-9)
    assert "incomplete" in await bench.text("glob", pattern="*")


async def test_cancelling_stops_the_thread():
    began, stopped = threading.Event(), threading.Event()

    def work(deadline):
        began.set()
        try:
            while not stopped.wait(0.001):
                deadline.check()
        except OutOfTime:
            stopped.set()

    call = asyncio.create_task(in_thread(work, 60))
    await asyncio.to_thread(began.wait)
    call.cancel()
    assert await asyncio.to_thread(stopped.wait, 30)


async def test_grep_says_how_many_more_there_are(bench):
    bench.put("a", "hit\n" * 60)
    *rows, note = (await bench.text("grep", pattern="hit")).split("\n")
    assert len(rows) == 50 and note.startswith("[10 more not shown, in 1 file.")


async def test_grep_can_list_only_files(bench):
    bench.put("a", "hit\nhit")
    bench.put("b", "hit")
    assert await bench.text("grep", pattern="hit", files_only=True) == "a\nb"


async def test_context_lines_agree_with_the_real_grep(bench, monkeypatch):
    monkeypatch.setattr(matches, "_BLOCK", 8)
    rng = random.Random(5)
    for _ in range(30):
        bench.put("a", "".join(rng.choices(["hit\n", "x\n", "\n"], [1, 5, 1], k=30)) + "hit\n")
        around = rng.randrange(4)
        real = subprocess.check_output(["grep", "-Hn", f"-C{around}", "hit", "a"], cwd=bench.root, text=True)
        found = await bench.text("grep", pattern="hit", context=around)
        total = [f"[{count} lines match.]"] if (count := real.count(":hit")) > 5 else []
        assert found.split("\n") == [row for row in real.splitlines() if row != "--"] + total


@pytest.mark.parametrize("pattern", ["./*.txt", "*.txt", "**/*.txt"])
async def test_a_glob_given_to_grep_lists_the_files(bench, pattern):
    bench.put("notes/a.txt", "words")
    text = await bench.text("grep", pattern=pattern)
    assert "not a file name" in text and text.endswith("\nnotes/a.txt")


@pytest.mark.parametrize("pattern", ["retry LIMIT", "^retry_limit:", "what is the limit of a retry", "maxRetryLimit"])
async def test_grep_offers_near_misses(bench, pattern):
    bench.put("a", "other\nRetry limit = 3\n")
    bench.put(".env", "RETRY_LIMIT=secret")
    head, row, _skipped = (await bench.text("grep", pattern=pattern)).split("\n")
    assert head.startswith("No matches. Near misses") and row == "a:2:Retry limit = 3"
