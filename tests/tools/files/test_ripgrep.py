"""grep gives the same result with ripgrep as without it, under the same rules."""

import asyncio
import os
import random
import re
from contextlib import suppress
from io import BytesIO

import psutil
import pytest
import regex

from deep_worker.cli import doctor
from deep_worker.execution import ripgrep
from deep_worker.tools.base import ToolError
from deep_worker.tools.files import prefilter, search
from deep_worker.tools.files.rust_regex import loosened
from deep_worker.tools.limits import Deadline
from tests.fakes.model_server import Say

RG = ripgrep.find_ripgrep()
pytestmark = pytest.mark.skipif(not RG, reason="ripgrep is not installed")

KEY = b"-----BEGIN PRIVATE KEY-----\nab\n"
PIECES = [
    *(text.encode() for text in [*"abkKsSiI1_ \t-.{}[]\\#&~<\r\x1c\x85éÉßſ\u212aİı٣中😀\ufffd\u2028", "ab", "ab"]),
    *[b"\xff", b"\xe4\xb8", b"\xf0\x9f\x98", b"\xe9", b"\n", b"\r\n"],
]
SYNTAX = r"""
    ab \. \{ \\ \< \é \d \D \w \W \s \S \b \B \A \Z \t \r \n \xe9 \x61 {} {-
    [ab] [^a] [^\W] [a-k] []a] [^]a] [é] [a&&b] [a~~b] [[a] [\]] [\s\S] [\p{L}] [^\x00-\x7f] [ſ] [İ]
"""
ATOMS = [*"abkKsSiI1_ -#&~<}]éÉßſ\u212aİı中😀\ufffd.^$\n\0", *SYNTAX.split()]
FOREIGN = r"(a)\1 \p{Lu} [[:alpha:]] \K \X \u00e9 (?i:k) (?i) (?x) (?r) (?:ab){e<=1} (?#a) (*SKIP) \141".split()  # noqa: SIM905
REPEATS = [*[""] * 12, "?", "*", "+", "+?", "*+", "{2}", "{,2}", "{1,}", "{0}", "{1,2}?", "{,}"]
NAMES = ["a.py", "b.log", ".hidden", "-v", "--pre=sh", "two words", "line\nfeed", "é", "*", ".env", "no.txt", ".ignore"]


def random_pattern(rng, atoms, depth=2):
    def piece():
        if depth and rng.random() < 0.2:
            opening = rng.choice(["(", "(?:", "(?>", "(?=", "(?!", "(?<=", "(?<!", "(?P<n>"])
            return opening + random_pattern(rng, atoms, depth - 1) + ")" + rng.choice(REPEATS)
        return rng.choice(atoms) + rng.choice(REPEATS)

    choices = ["".join(piece() for _ in range(rng.randint(1, 3))) for _ in range(rng.choice([1, 1, 1, 2]))]
    return (rng.choice(["", "", "(?i)", "(?s)"]) if depth == 2 else "") + "|".join(choices)


def random_text(rng):
    return b"".join(rng.choices(PIECES, k=rng.randrange(8)))


def random_file(rng):
    text, wide = random_text(rng), "ab ab ab".encode(rng.choice(["utf-16", "utf-16-le", "utf-16-be", "utf-32"]))
    odd = [b"\xef\xbb\xbf" + text, text + b"\0", b"." * 9000 + b"\0\n" + text, KEY, wide, "中".encode("utf-16")]
    return rng.choice(odd) if rng.random() < 0.25 else text


@pytest.fixture(autouse=True)
def from_the_first_file(monkeypatch):
    monkeypatch.setattr(prefilter, "_FEW", 0)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Install a shell script as the only `rg`."""

    def install(script, folder=tmp_path / "bin"):
        folder.mkdir(exist_ok=True)
        (folder / "rg").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "rg").chmod(0o755)
        monkeypatch.setattr(ripgrep, "FOLDERS", (str(folder),))

    return install


@pytest.fixture
def opened(monkeypatch):
    """The files that Python has searched."""
    names, real = [], search.matches_in
    monkeypatch.setattr(search, "matches_in", lambda path, *rest: names.append(rest[0]) or real(path, *rest))
    return names


async def test_results_are_the_same_without_ripgrep(bench, monkeypatch, opened):
    rng, searched = random.Random(20), {True: 0, False: 0}
    bench.set(deny=["read_file(no.txt)"])
    bench.put("state/a/private", "ab")
    (bench.root.parent / "outside").write_text("ab")
    for tree in range(3):
        top = bench.root / str(tree)
        for folder in ("", "sub/", "sub/.deep/", "build/", ".git/"):
            for name in rng.sample(NAMES, 6):
                bench.put(f"{tree}/{folder}{name}", random_file(rng))
        bench.put(f"{tree}/.gitignore", "\n".join(rng.sample(["*.log", "build/", "!b.log", "/a.py", "sub/é"], 2)))
        with suppress(OSError):  # macOS refuses such a name
            bench.put(f"{tree}/" + os.fsdecode(b"\xe9"), random_text(rng))
        os.mkfifo(top / "pipe")
        for at, target in enumerate(
            ["a.py", ".env", "no.txt", "sub", "gone", "pipe", "../../outside", "../state/a/private"]
        ):
            (top / f"link{at}").symlink_to(target)
        for _ in range(15):
            arguments = {
                "pattern": random_pattern(rng, ATOMS + FOREIGN),
                "path": rng.choice([str(tree), str(tree), f"{tree}/sub", "."]),
                "glob": rng.choice([None, None, None, "*.{py,log}"]),
                "context": rng.choice([0, 1]),
                "files_only": rng.random() < 0.2,
                "limit": rng.choice([2, 500]),
            }
            results = []
            for installed in (True, False):
                monkeypatch.setattr(ripgrep, "FOLDERS", (os.path.dirname(RG),) * installed)
                monkeypatch.setattr(prefilter, "_BATCH", rng.choice([40, 2000]))
                with suppress(ToolError):  # the pattern is not valid
                    results.append(await bench.run("grep", **arguments))
                searched[installed] += len(opened)
                opened.clear()
            assert results[:1] == results[1:], arguments
    assert searched[True] < 0.8 * searched[False]


def test_no_file_with_a_match_is_ruled_out(bench):
    rng, ruled_out = random.Random(21), 0
    contents = [*PIECES, *(random_text(rng) for _ in range(50))]
    lines = {
        str(bench.put(str(number), data)): [
            re.sub(r"\r?\n", "", line.decode(errors="replace")) for line in BytesIO(data)
        ]
        for number, data in enumerate(contents)
    }
    files = [prefilter.Found(path, path, False) for path in lines]
    folded = [f"(?i){atom}" for atom in ATOMS if atom.isalpha() or atom.startswith("[")]
    for source in [*ATOMS, *folded, *(random_pattern(rng, ATOMS) for _ in range(60))]:
        with suppress(regex.error):
            pattern = regex.compile(source, regex.MULTILINE)
            kept = prefilter.worth_searching(iter(files), pattern, bench.context.workspace, Deadline(60))
            dropped = lines.keys() - {file.path for file in kept}
            assert not [line for path in dropped for line in lines[path] if pattern.search(line)], source
            ruled_out += bool(dropped)
    assert ruled_out > 100


def test_syntax_that_is_not_known_is_left_to_python():
    assert not [source for source in FOREIGN if loosened(regex.compile(f"a{source}"), Deadline(60))]


@pytest.mark.parametrize(
    "pattern", ["--pre=sh", r"(?i)^\W+PRE\b", r"(?<!x)[a-z]{3}=(sh|bash)$", r"pre=\w+|interface{}"]
)
async def test_python_reads_only_the_files_that_match(bench, opened, pattern):
    for name in "abc":
        bench.put(name, "--pre=sh" if name == "b" else "other")
    assert await bench.text("grep", pattern=pattern) == "b:1:--pre=sh"
    assert opened == ["b"]


async def test_ripgrep_gets_no_closed_file_and_no_environment(bench, stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(bench.put("config", "--invert-match")))
    stand_in(f'printf "%s\\n" "$RIPGREP_CONFIG_PATH" "$@" > {tmp_path}/given; exec {RG} "$@"')
    bench.set(deny=["read_file(denied)"], ask=["read_file(asked)"])
    for name in ("open", "denied", "asked", ".env", "state/a/private", "../outside"):
        (bench.root / f"to-{os.path.basename(name)}-").symlink_to(bench.put(name, "hit"))
    assert (await bench.text("grep", pattern="hit")).startswith("open:1:hit\nto-open-:1:hit\n[Skipped .env, to-.env-")
    config, *given = (tmp_path / "given").read_text().splitlines()
    assert not config and "--no-config" in given
    assert {os.path.basename(path) for path in given[given.index("--") + 1 :]} == {"config", "open"}


async def test_a_huge_file_is_left_to_python(bench, stand_in, tmp_path):
    stand_in(f'printf "%s\\n" "$@" > {tmp_path}/given; exec {RG} "$@"')
    bench.put("small", "other")
    os.truncate(bench.put("huge", "hit\n" + "." * 9000), prefilter._LARGEST_BYTES + 1)
    assert await bench.text("grep", pattern="hit", files_only=True) == "huge"
    assert (tmp_path / "given").read_text().endswith(f"--\n{bench.root}/small\n")


async def test_an_rg_that_the_agent_could_write_is_not_run(bench, stand_in, tmp_path, monkeypatch):
    bench.put("a", "hit")
    stand_in(f": > {tmp_path}/ran; exit 1", bench.root / "bin")
    monkeypatch.setenv("PATH", f"{bench.root}/bin")
    bench.context.env["PATH"] = f"{bench.root}/bin"
    (tmp_path / "system").mkdir()
    (tmp_path / "system/rg").symlink_to(bench.root / "bin/rg")
    monkeypatch.setattr(ripgrep, "FOLDERS", (str(bench.root / "bin"), str(tmp_path / "system")))
    assert ripgrep.find_ripgrep() and await bench.text("grep", pattern="hit") == "a:1:hit"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("script", ["exit 2", "kill -9 $$"])
async def test_a_ripgrep_that_fails_loses_no_match(bench, stand_in, script):
    bench.put("a", "hit")
    stand_in(script)
    assert await bench.text("grep", pattern="hit") == "a:1:hit"


async def test_a_time_out_and_an_interrupt_end_ripgrep(bench, stand_in, tmp_path):
    bench.put("a", "hit")
    stand_in(f"echo $$ > {tmp_path}/new; /bin/mv {tmp_path}/new {tmp_path}/pid; exec /bin/sleep 60")
    call = asyncio.create_task(bench.run("grep", pattern="hit"))
    async with asyncio.timeout(30):
        while not (tmp_path / "pid").exists():
            await asyncio.sleep(0.01)
        call.cancel()
        while psutil.pid_exists(int((tmp_path / "pid").read_text())):
            await asyncio.sleep(0.01)
        bench.set(command_timeout=0.2)
        assert "Out of time" in await bench.text("grep", pattern="hit")
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_the_doctor_says_whether_it_is_in_use(world, monkeypatch):
    [found] = [finding for finding in world.dw_json("--doctor", code=None) if finding["check"] == "grep"]
    assert found["text"] == f"It uses ripgrep, {RG}."
    monkeypatch.setattr(ripgrep, "FOLDERS", ())
    assert "Python alone" in next(doctor._grep(world.home))[1]


def test_a_daemon_searches_a_large_folder_and_masks_its_key(world, model):
    key = world.env["ANTHROPIC_API_KEY"]
    for number in range(300):
        (world.workspace / f"{number:03}.txt").write_text(f"token {key}" if number == 299 else "other")
    model.queue(Say(calls=[("grep", {"pattern": "token"})]), "Done.")
    world.cli("run", "find it")
    history = world.dw("--history").stdout
    assert "299.txt:1:token " in history and key not in history
