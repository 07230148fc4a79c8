"""Running a command, and reading what processes cost."""

import subprocess
import time

import psutil


class Broken(Exception):
    """The work was not done as planned, so its figures would mean nothing."""


def require(condition, problem):
    if not condition:
        raise Broken(problem)


def wait_for(condition, seconds):
    """Whether the condition came to hold in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def cpu_seconds(*pids):
    # psutil counts in ticks of 10 ms; this is clock_getcpuclockid(3).
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def settled_cpu_seconds(*pids):
    """CPU time, once the processes have finished whatever they were still doing."""
    for _ in range(600):
        before = cpu_seconds(*pids)
        time.sleep(0.2)
        if (after := cpu_seconds(*pids)) - before < 0.004:
            return after
    raise Broken("A process never came to rest.")


def rss_mb(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


class Run:
    """A command in a session of its own, with its output in a file."""

    def __init__(self, argv, env, cwd, log):
        self._log = log
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.started = time.monotonic()
            self.process = subprocess.Popen(list(map(str, argv)), env=env, cwd=cwd, start_new_session=True, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def running(self):
        return self.process.poll() is None

    def finish(self, seconds=120):
        try:
            code = self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Broken(f"It did not end within {seconds} s.") from None
        require(code == 0, f"Exit code {code}: {self._log.read_bytes()[-1500:].decode(errors='replace')}")
