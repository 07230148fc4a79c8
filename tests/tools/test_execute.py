import asyncio
import os
import subprocess
import sys

import psutil
import pytest

from deep_worker.execution.executors import end_tagged
from deep_worker.execution.processes import TAG_VARIABLE
from deep_worker.safety import secrets
from deep_worker.tools.limits import fit
from tests.world import alive

SETSID = f"{sys.executable} -c 'import os,sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"
SLEEPER = "/bin/sh -c 'echo $$ > pid; exec sleep 60'"


async def written(path):
    async with asyncio.timeout(30):
        while not (path.exists() and path.read_text()):
            await asyncio.sleep(0.01)
    return path.read_text()


async def test_output_status_folder_and_environment(bench, monkeypatch):
    monkeypatch.setenv("DAEMON_ONLY", "leak")
    output = await bench.run("execute", command=f"cat; pwd; echo $DAEMON_ONLY${TAG_VARIABLE}; echo no >&2; exit 3")
    assert output.text == f"{bench.root}\n{bench.context.tag}\n[stderr]\nno\n[exit code 3]"
    assert (output.status, output.detail) == ("error", {"exit_code": 3})


async def test_bytes_that_are_not_utf8_are_replaced(bench):
    assert await bench.text("execute", command=r"printf 'a\377b'") == "a\ufffdb"


async def test_asks_unless_told_not_to(bench):
    assert (await bench.action("execute", command="ls")).asks
    bench.set(confirm_shell=False)
    action = await bench.action("execute", command="ls")
    assert (action.subject, action.asks, action.cwd) == ("ls", "", str(bench.root))


@pytest.mark.parametrize("wrapper", ["", SETSID])
async def test_returns_when_the_shell_exits_and_children_live_on(bench, wrapper):
    assert await bench.text("execute", command=f"{wrapper} {SLEEPER} & echo ok") == "ok"
    pid = int(await written(bench.root / "pid"))
    assert await end_tagged(bench.prefix[:-1]) == 0
    assert alive(pid)
    assert await end_tagged(bench.prefix) >= 1
    assert not alive(pid)


async def test_a_background_child_can_go_on_writing(bench):
    command = "(until [ -e go ]; do sleep 0.02; done; head -c 3000000 /dev/zero && echo yes > done) &"
    await bench.run("execute", command=command)
    bench.put("go")
    assert await written(bench.root / "done") == "yes\n"


async def test_the_time_out_is_capped_and_ends_a_child_that_ignores_term(bench):
    bench.set(max_command_timeout=0.7)
    output = await bench.run("execute", command=f"trap '' TERM; echo begun; {SLEEPER}", timeout=500)
    assert output.status == "error"
    assert output.text.startswith("begun\n") and "timed out after 0.7 s" in output.text
    assert not alive(int((bench.root / "pid").read_text()))


@pytest.mark.parametrize(
    "command",
    [f"exec env -i {SLEEPER}", f"({SETSID} {SLEEPER} &); sleep 60", f"(env -i {SLEEPER} &); sleep 60"],
    ids=["no environment", "own session", "orphan"],
)
async def test_cancelling_ends_everything(bench, command):
    call = asyncio.create_task(bench.run("execute", command=command))
    pid = int(await written(bench.root / "pid"))
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert not alive(pid)


async def test_a_tag_does_not_reach_its_neighbours(bench):
    tags = [f"{bench.prefix}/a/1", f"{bench.prefix}/ab/1"]
    ours, other = (subprocess.Popen(["/bin/sleep", "60"], env={TAG_VARIABLE: tag}) for tag in tags)
    try:
        assert await end_tagged(f"{bench.prefix}/a") == 1
        assert (ours.wait(), other.poll()) == (-15, None)
    finally:
        other.kill()
        other.wait()


async def test_a_flood_is_cut_and_its_start_is_saved(bench):
    descriptors = psutil.Process().num_fds()
    text = await bench.text("execute", command="printf HEAD; head -c 20000000 /dev/zero; printf TAIL")
    saved = bench.context.spill / "7.0.stdout"
    assert text.startswith("HEAD") and text.endswith("TAIL") and str(saved) in text and len(text) <= 10_000
    assert (saved.stat().st_size, saved.stat().st_mode & 0o777) == (5_000_000, 0o600)
    assert (await bench.text("read_file", file_path=str(saved))).startswith("1\tHEAD")
    assert psutil.Process().num_fds() == descriptors


async def test_fit(tmp_path):
    file, text = tmp_path / "new/result", "".join(f"é{n}\n" for n in range(1000))
    assert await fit(text, len(text), file) == text
    assert not file.exists()
    cut = await fit(text, 500, file)
    assert len(cut) == 500 and cut.startswith("é0\n") and cut.endswith("é999\n") and str(file) in cut
    assert (file.read_text(), os.stat(file).st_mode & 0o777) == (text, 0o600)
    assert len(await fit(text, 100, file)) <= 100
    assert "could not be saved" in await fit(text, 500, file / "below")


async def test_no_cut_leaves_half_a_key(bench, monkeypatch):
    monkeypatch.setattr(secrets, "_keys", ("Z" * 41,))
    bench.set(max_output=100_001)
    text = await bench.text("execute", command=f"yes {'Z' * 41} | head -20000")
    assert secrets.MASK in text
    assert "ZZ" not in text + (bench.context.spill / "7.0.stdout").read_text()


async def test_a_cancel_during_the_start_ends_a_child_with_no_environment(bench, monkeypatch):
    connect = asyncio.base_subprocess.BaseSubprocessTransport._connect_pipes

    async def slowly(transport, waiter):
        await written(bench.root / "pid")
        call.cancel()
        await asyncio.sleep(0.05)
        await connect(transport, waiter)

    monkeypatch.setattr(asyncio.base_subprocess.BaseSubprocessTransport, "_connect_pipes", slowly)
    call = asyncio.create_task(bench.run("execute", command=f"exec env -i {SLEEPER}"))
    with pytest.raises(asyncio.CancelledError):
        await call
    assert not alive(int((bench.root / "pid").read_text()))
