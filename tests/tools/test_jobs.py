import asyncio
import json
import os
import random
import threading

import pytest

from deep_worker.config.paths import AgentDir
from deep_worker.errors import Conflict
from deep_worker.execution import jobs as module
from deep_worker.execution.executors import end_tagged
from deep_worker.execution.job_keeper import DROPPED, append, masked
from deep_worker.execution.jobs import Jobs
from deep_worker.safety import secrets
from deep_worker.safety.policy import decide
from deep_worker.tools.base import ToolError
from deep_worker.tools.jobs import job_tools
from tests.tools.test_execute import SLEEPER, written
from tests.world import alive

WAIT = "until [ -e go ]; do sleep 0.02; done"


class Owner:
    def __init__(self, bench):
        self.bench, self.dir, self.notes = bench, AgentDir(bench.state / "a"), asyncio.Queue()
        self.failures = self.started = 0
        self.renew()

    def renew(self):
        self.jobs = Jobs(self.dir, self.on_end, lambda tag: asyncio.sleep(0, ""))
        self.bench.tools |= {tool.name: tool for tool in job_tools(self.jobs)}
        return self.jobs

    async def on_end(self, thread_id, key, text):
        if self.failures:
            self.failures -= 1
            raise Conflict("Not now.")
        self.notes.put_nowait(text)

    async def start(self, command):
        self.started += 1
        self.bench.context.tag = f"{self.bench.prefix}/{self.started}"
        return (await self.bench.run("execute", command=command, background=True)).detail["job"]

    async def note(self):
        return await asyncio.wait_for(self.notes.get(), 30)

    async def settled(self):
        async with asyncio.timeout(30):
            while (self.dir.path / "jobs").exists():
                await asyncio.sleep(0.01)


@pytest.fixture
async def owner(bench):
    made = Owner(bench)
    yield made
    await made.jobs.close(stop=True)


async def test_a_running_job_is_listed_and_holds_no_thread(bench, owner):
    id = await owner.start(WAIT)
    assert (await bench.text("jobs")).startswith(f"Job {id} is running")
    assert not [thread for thread in threading.enumerate() if "waitpid" in thread.name]


async def test_an_end_is_reported_again_until_it_is_stored(owner, monkeypatch):
    monkeypatch.setattr(module, "RETRY_SECONDS", (0.01, 0.01))
    owner.failures = 2
    id = await owner.start("echo bad >&2; exit 4")
    assert await owner.note() == f"Job {id} ended with exit code 4: echo bad >&2; exit 4\nbad"


async def test_a_finished_job_can_be_read_by_its_own_thread(bench, owner):
    id = await owner.start("echo out; exit 4")
    note = await owner.note()
    await owner.settled()
    assert await bench.text("jobs", id=id.upper()) == note
    assert [(job["status"], job["exit_code"]) for job in await owner.renew().list("t")] == [("exited", 4)]
    assert await owner.jobs.list("other") == []


async def test_keys_are_masked_in_the_report_and_on_disk(bench, owner, monkeypatch):
    monkeypatch.setattr(secrets, "_keys", ("sk-made-up-job-key",))
    await owner.start("echo sk-made-up-job-key")
    assert (await owner.note()).endswith(f"\n{secrets.MASK}")
    await owner.settled()
    assert not [path for path in bench.context.spill.iterdir() if "job-key" in path.read_text()]


async def test_the_number_of_running_jobs_is_limited(owner, monkeypatch):
    monkeypatch.setattr(module, "MAX_JOBS", 1)
    await owner.start(WAIT)
    with pytest.raises(ToolError, match="limit"):
        await owner.start("true")


async def test_stopping_a_job_needs_its_id_and_wakes_nothing(bench, owner):
    id = await owner.start(SLEEPER)
    pid = int(await written(bench.root / "pid"))
    with pytest.raises(ToolError, match=id):
        await bench.run("jobs", stop=True)
    assert "was stopped" in await bench.text("jobs", id=id, stop=True)
    assert not alive(pid) and owner.notes.empty()


async def test_stopping_the_agent_ends_its_jobs_and_wakes_nothing(bench, owner):
    await owner.start(SLEEPER)
    pid = int(await written(bench.root / "pid"))
    await owner.jobs.close(stop=True)
    assert not alive(pid) and owner.notes.empty() and not (owner.dir.path / "jobs").exists()
    assert [job["status"] for job in await owner.jobs.list("t")] == ["stopped"]


async def test_a_running_job_in_the_files_of_the_first_release_is_recovered(bench, owner):
    record = {"id": "j1", "thread_id": "t", "command": "make", "tag": bench.prefix, "started": 1.0, "shown": 100}
    bench.put("state/a/jobs/j1.json", json.dumps(record | {"status": "running", "exit_code": None}))
    bench.put("state/a/spill/t/job-j1.log", "built\n")
    os.mkfifo(pipe := owner.dir.path / "jobs/j1.bell")
    with open(pipe, "r+b", buffering=0):  # as its keeper holds it
        await owner.jobs.recover()
        assert await bench.text("jobs") == "Job j1 is running: make"
        bench.put("state/a/jobs/j1.exit", "3  ")
    assert await owner.note() == "Job j1 ended with exit code 3: make\nbuilt"
    await owner.settled()


async def test_recovery_finds_jobs_that_ended_were_lost_or_still_run(bench, owner):
    lost = await owner.start("sleep 60")
    ended = await owner.start(f"{WAIT}; exit 7")
    running = await owner.start(f"{WAIT.replace('go', 'later')}; echo late")
    await owner.jobs.close(stop=False)
    await end_tagged(f"{bench.prefix}/1")
    bench.put("go")
    while not (owner.dir.path / f"jobs/{ended}.exit").read_text().strip():
        await asyncio.sleep(0.01)
    await owner.renew().recover()
    await owner.jobs.recover()
    notes = await owner.note() + await owner.note()
    assert f"{lost} was killed or lost" in notes and f"{ended} ended with exit code 7" in notes
    bench.put("later")
    assert (await owner.note()).startswith(f"Job {running} ended with exit code 0")
    await owner.settled()
    assert owner.notes.empty()


async def test_a_flood_is_capped_and_keeps_both_ends(bench, owner):
    bench.set(max_output=100_000)
    id = await owner.start("seq 1000000")
    note = await owner.note()
    assert "\n1\n2\n" in note and note.endswith("\n1000000") and len(note) < 10_300
    assert (bench.context.spill / f"job-{id}.log").stat().st_size <= 100_000


def test_capping_splits_no_word(tmp_path):
    rng, log = random.Random(5), os.open(tmp_path / "log", os.O_RDWR | os.O_CREAT)
    for _ in range(50):
        os.ftruncate(log, 0)
        cap, data = rng.randint(400, 2000), b"".join(b"whole-word" + rng.choice([b" ", b"\n"]) for _ in range(500))
        while data:
            append(log, data[: (size := rng.randint(1, 900))], cap)
            data = data[size:]
        kept = os.pread(log, cap + 1, 0)
        assert len(kept) <= cap and kept.count(DROPPED) == 1
        assert set(kept.replace(DROPPED, b" ").split()) == {b"whole-word"}
    os.close(log)


def test_masking_does_not_depend_on_where_the_reads_fall():
    rng, keys = random.Random(3), [b"sk-abcabc-longer", b"sk-abcabc", b"keys-ends"]
    for _ in range(300):
        data = b"".join(rng.choices([*keys, b"sk-", b"s", b"k", b" "], k=12))
        cuts = sorted(rng.choices(range(len(data)), k=rng.randint(1, 30)))
        reads = [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
        shown = b"".join(masked(reads, keys, b"#"))
        assert shown == b"".join(masked([data], keys, b"#")) and not any(key in shown for key in keys)


@pytest.fixture
async def reader(bench, owner, monkeypatch):
    monkeypatch.setattr("deep_worker.tools.jobs.REPLY_SECONDS", 0)
    return (await bench.run("execute", command="sort", stdin=True)).detail["job"]


async def test_a_job_takes_input_across_a_restart(bench, owner, reader):
    await bench.run("jobs", id=reader, input="b")
    await owner.jobs.close(stop=False)
    await owner.renew().recover()
    bench.context.key = "8.0"
    await bench.run("jobs", id=reader, input="a", end_input=True)
    assert (await owner.note()).endswith("exit code 0: sort\na\nb")
    await owner.settled()


async def test_a_call_that_runs_again_sends_nothing(bench, reader):
    await bench.run("jobs", id=reader, input="a")
    with pytest.raises(ToolError, match="may or may not have arrived"):
        await bench.run("jobs", id=reader, input="a")


async def test_input_needs_a_job_that_takes_it(bench, owner):
    with pytest.raises(ToolError, match="stdin=true"):
        await bench.run("jobs", id=await owner.start(WAIT), input="a")


async def test_input_is_judged_like_a_command(bench, owner):
    bench.set(deny=["execute(git push*)"])
    for text, verdict in [("yes", "ask"), ("git push", "deny")]:
        assert decide(await bench.action("jobs", id="j", input=text), bench.context.settings).verdict == verdict
