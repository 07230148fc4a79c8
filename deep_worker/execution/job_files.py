"""A job's files, and the start of its keeper process (see `job_keeper`). All but `wait` blocks."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from deep_worker.config.paths import AgentDir, make_private_dir, private_opener, write_private
from deep_worker.execution.base import Launch
from deep_worker.execution.job_input import JobInput
from deep_worker.execution.output import excerpt
from deep_worker.execution.processes import TAG_VARIABLE, tag_argument
from deep_worker.safety.secrets import MASK, known_keys, mask_bytes

_KEEPER = [os.path.realpath(sys.executable), "-I", "-S", str(Path(__file__).with_name("job_keeper.py"))]
_PIPE = "bell"  # the suffix of the named pipe that a keeper holds open; jobs of earlier releases use it too

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Job:
    id: str
    thread_id: str
    command: str
    tag: str
    started: float
    shown: int  # how many characters of its output the model gets
    status: str = "running"  # then exited, stopped or lost
    exit_code: int | None = None

    def headline(self) -> str:
        state = {
            "running": "is running",
            "stopped": "was stopped",
            "lost": "was killed or lost with a reboot, and its outcome is unknown",
        }.get(self.status, f"ended with exit code {self.exit_code}")
        return f"Job {self.id} {state}: {' '.join(self.command.split())[:200]}"


class JobFiles:
    """A job's record is in `jobs/` until its end is reported. It then moves beside the output, in `spill/`."""

    def __init__(self, agent: AgentDir) -> None:
        self._agent, self.folder = agent, agent.path / "jobs"

    def log(self, job: Job) -> Path:
        return self._agent.spill(job.thread_id) / f"job-{job.id}.log"

    def input(self, job: Job) -> JobInput:
        return JobInput(self.folder / job.id)

    def unreported(self) -> list[Job]:
        return _load(self.folder.glob("*.json"))

    def finished(self, thread_id: str) -> list[Job]:
        return _load(self._agent.spill(thread_id).glob("job-*.json"))

    def save(self, job: Job) -> None:
        write_private(self._file(job, "json"), json.dumps(asdict(job)))

    def start(self, job: Job, launch: Launch, cwd: Path, cap: int, stdin: bool = False) -> None:
        exit_file, pipe_file = self._file(job, "exit"), self._file(job, _PIPE)
        try:
            with ExitStack() as stack:
                self.save(job)
                write_private(exit_file, "   ")  # reserves space for the exit code, in case the disk fills up
                os.mkfifo(pipe_file, 0o600)
                stack.callback(os.close, pipe := os.open(pipe_file, os.O_RDWR))
                make_private_dir(self.log(job).parent)
                stack.callback(os.close, log := private_opener(str(self.log(job)), os.O_RDWR | os.O_CREAT))
                pipes = self.input(job).create(stack) if stdin else {}
                request: dict[str, object] = {"argv": [*launch.argv, *launch.as_job], "env": launch.env}
                request |= {"fds": launch.fds, "cwd": str(cwd), "stdin": pipes}
                request |= {"log": log, "pipe": pipe, "cap": cap, "exit": str(exit_file)}
                request |= {"keys": known_keys(), "mask": MASK}  # through a pipe, so neither on disk nor in argv
                subprocess.run(
                    [*_KEEPER, tag_argument(job.tag)], input=json.dumps(request).encode(),
                    stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd="/", env={TAG_VARIABLE: job.tag},
                    pass_fds=[log, pipe, *pipes.values(), *launch.fds], start_new_session=True, check=True,
                )  # fmt: skip
        except BaseException:
            self._clear(job)
            raise

    async def wait(self, job: Job) -> None:
        """Wait until the keeper has ended or been killed, which closes its end of the named pipe."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        with suppress(FileNotFoundError), ExitStack() as stack:
            stack.callback(os.close, pipe := os.open(self._file(job, _PIPE), os.O_RDONLY | os.O_NONBLOCK))
            try:
                os.read(pipe, 1)
            except BlockingIOError:  # the keeper still runs
                loop.add_reader(pipe, ended.set)
                stack.callback(loop.remove_reader, pipe)
                await ended.wait()

    def is_running(self, job: Job) -> bool:
        """Ask the keeper's pipe, since the record of a job that ended with no daemon there still says that it runs."""
        with suppress(FileNotFoundError), ExitStack() as stack:
            stack.callback(os.close, pipe := os.open(self._file(job, _PIPE), os.O_RDONLY | os.O_NONBLOCK))
            try:
                os.read(pipe, 1)
            except BlockingIOError:
                return True
        return False

    def exit_code(self, job: Job) -> int | None:
        try:
            return int(self._file(job, "exit").read_text())
        except (FileNotFoundError, ValueError):
            return None

    def output(self, job: Job) -> str:
        try:
            text = mask_bytes(self.log(job).read_bytes()).decode(errors="replace").removesuffix("\n")
        except FileNotFoundError:
            return "(its output was removed)"
        if len(text) <= job.shown:
            return text or "(no output)"
        return excerpt(text, text, f"cut from {len(text):,} characters; read_file or grep {self.log(job)}", job.shown)

    def retire(self, job: Job) -> None:
        log = self.log(job)
        with suppress(FileNotFoundError):  # its thread may be gone
            if (masked := mask_bytes(raw := log.read_bytes())) != raw:  # a key that was learnt after the job began
                log.write_bytes(masked)
            write_private(log.with_suffix(".json"), json.dumps(asdict(job)))
        self._clear(job)

    def _clear(self, job: Job) -> None:
        for kind in ("json", "exit", _PIPE):
            self._file(job, kind).unlink(missing_ok=True)
        self.input(job).remove()
        with suppress(OSError):
            self.folder.rmdir()

    def _file(self, job: Job, kind: str) -> Path:
        return self.folder / f"{job.id}.{kind}"


def _load(paths: Iterable[Path]) -> list[Job]:
    jobs = []
    for path in paths:
        try:
            jobs.append(Job(**json.loads(path.read_bytes())))
        except (OSError, ValueError, TypeError) as error:
            logger.warning("Skipped the job record %s: %s", path, error)
    return jobs
