"""A job on disk, and the start of its keeper. All of it blocks."""

from __future__ import annotations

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
from deep_worker.execution.bubblewrap import Launch
from deep_worker.execution.processes import TAG_VARIABLE
from deep_worker.safety.secrets import mask_bytes
from deep_worker.tools.limits import excerpt

_KEEPER = [os.path.realpath(sys.executable), "-I", "-S", str(Path(__file__).with_name("job_keeper.py"))]

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Job:
    id: str
    thread_id: str
    command: str
    tag: str
    started: float
    shown: int  # characters of output for the model
    status: str = "running"  # then exited, stopped or lost
    exit_code: int | None = None


class JobFiles:
    """`jobs/` holds a job until its end is reported. Its record then joins its output, and goes with its thread."""

    def __init__(self, agent: AgentDir) -> None:
        self._agent, self.folder = agent, agent.path / "jobs"

    def log(self, job: Job) -> Path:
        return self._agent.spill(job.thread_id) / f"job-{job.id}.log"

    def unreported(self) -> list[Job]:
        return _load(self.folder.glob("*.json"))

    def finished(self, thread_id: str) -> list[Job]:
        return _load(self._agent.spill(thread_id).glob("job-*.json"))

    def save(self, job: Job) -> None:
        write_private(self._file(job, "json"), json.dumps(asdict(job)))

    def start(self, job: Job, launch: Launch, cwd: Path, cap: int) -> None:
        try:
            with ExitStack() as stack:
                stack.callback(launch.close)
                self.save(job)
                write_private(self._file(job, "exit"), "   ")  # room for the code, should the disk fill up
                os.mkfifo(self._file(job, "bell"), 0o600)
                stack.callback(os.close, bell := os.open(self._file(job, "bell"), os.O_RDWR))
                make_private_dir(self.log(job).parent)
                stack.callback(os.close, log := private_opener(str(self.log(job)), os.O_RDWR | os.O_CREAT))
                orders = {"argv": launch.argv, "env": launch.env, "fds": launch.fds, "cwd": str(cwd)}
                subprocess.run(
                    _KEEPER,
                    input=json.dumps(
                        {**orders, "log": log, "bell": bell, "cap": cap, "exit": str(self._file(job, "exit"))}
                    ).encode(),
                    stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd="/", env={TAG_VARIABLE: job.tag},
                    pass_fds=[log, bell, *launch.fds], start_new_session=True, check=True,
                )  # fmt: skip
        except BaseException:
            self._clear(job)
            raise

    def listen(self, job: Job) -> int | None:
        """A pipe that becomes readable when the keeper ends, however it does. None if it has ended."""
        try:
            bell = os.open(self._file(job, "bell"), os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return None
        try:
            os.read(bell, 1)
        except BlockingIOError:
            return bell
        os.close(bell)
        return None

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
            if (masked := mask_bytes(raw := log.read_bytes())) != raw:
                log.write_bytes(masked)
            write_private(log.with_suffix(".json"), json.dumps(asdict(job)))
        self._clear(job)

    def _clear(self, job: Job) -> None:
        for kind in ("json", "exit", "bell"):
            self._file(job, kind).unlink(missing_ok=True)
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
