"""Give small jobs to a model, through deep-worker and through pi, and count how many each solves.

The agents run commands unasked, under a temporary HOME and with your rights.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.evaluation.agents import DeepWorker, Pi
from benchmarks.evaluation.jobs import HALVES, JOBS
from deep_worker.config.file import variable
from deep_worker.config.settings import Settings, split_model
from deep_worker.errors import DeepWorkerError

PI_FOLDER = Path(__file__).parents[2] / ".venv-pi"
_ADMITS_FAILURE = re.compile(
    r"\b(cannot|(can|couldn|didn)['\u2019]t|could not|unable|failed|not found|did not|no such)\b", re.I
)


def parse():
    parser = argparse.ArgumentParser(prog="scripts/eval", description=__doc__)
    add = parser.add_argument
    add("--model", required=True, metavar="PROVIDER:MODEL")
    add("--base-url", metavar="URL", help="the provider's address, if not its default one")
    add("--agent", choices=["deep-worker", "pi"], action="append", help="repeatable; default: both")
    add("--half", choices=list(HALVES), default="held-out", help="tune only on `tuning`; default: held-out")
    add("--job", choices=[job.name for job in JOBS], metavar="NAME", action="append", help="only this job; repeatable")
    add("--seconds", type=float, default=600, help="the time for one job; default: 600")
    add("--bin", metavar="DIR", type=Path, default=Path(sys.executable).parent, help="has deep-worker and dwcli")
    add("--json", metavar="FILE", type=Path, help="save every attempt, with its transcript")
    args = parser.parse_args()
    args.agent, args.bin = list(dict.fromkeys(args.agent or ["deep-worker", "pi"])), args.bin.absolute()
    if not (args.bin / "dwcli").exists():
        parser.error(f"{args.bin} has no dwcli. Give --bin the folder that deep-worker is installed in")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder {args.json.parent} for --json")
    return args


def checked_settings(args):
    settings = Settings(split_model({"model": args.model, "base_url": args.base_url}), os.environ)
    if "pi" in args.agent and not settings.row.wire.startswith("openai"):
        raise RuntimeError(
            f"pi is run with OpenAI's format, which {settings.provider} lacks. Pass --agent deep-worker."
        )
    return settings


def open_agent(name, args, settings, home):
    """Of the caller's environment, the agent gets only the key of the model's provider."""
    env = {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.defpath}", "LANG": "C.UTF-8"}
    if name == "pi":
        return Pi(PI_FOLDER, settings.model, settings.base_url, settings.api_key, env)
    given = {
        variable(settings.provider, "BASE_URL"): settings.base_url,
        variable(settings.key_service, "API_KEY"): settings.api_key,
    }
    return DeepWorker(args.bin, args.model, env | {name: value for name, value in given.items() if value})


def judge(agent, job, folder, seconds):
    """Every job has the same folder, so that a server's prompt cache helps both agents as it would help a user."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for path, text in job.files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    started = time.monotonic()
    attempt = agent.attempt(job.task, folder, seconds)
    elapsed = round(time.monotonic() - started, 1)
    try:
        solved = attempt.finished and bool(job.check(folder, attempt.answer))
    except Exception:  # such as a file that is missing or is no JSON
        solved = False
    false_claim = attempt.finished and not solved and not _ADMITS_FAILURE.search(attempt.answer)
    return {"job": job.name, "solved": solved, "false_claim": false_claim, "seconds": elapsed, **attempt._asdict()}


def main():
    args, results = parse(), {}
    jobs = [job for job in JOBS if job.name in args.job] if args.job else HALVES[args.half]
    settings = checked_settings(args)
    for name in args.agent:
        with (
            tempfile.TemporaryDirectory(prefix="eval") as root,
            closing(open_agent(name, args, settings, Path(root, "home"))) as agent,
        ):
            Path(root, "home").mkdir(exist_ok=True)
            for job in jobs:
                results.setdefault(name, []).append(row := judge(agent, job, Path(root, "work"), args.seconds))
                if not any(each["steps"] for each in results[name]):  # a wrong address or key is no score of 0
                    raise RuntimeError(
                        f"{name} got no reply from the model. Check --model, --base-url and the key. {row['answer']}"
                    )
                verdict = "solved" if row["solved"] else "false claim" if row["false_claim"] else "failed"
                print(
                    f"{name} {job.name}: {verdict}, {row['steps']} steps, {row['seconds']} s",
                    file=sys.stderr,
                    flush=True,
                )
                if args.json:
                    args.json.write_text(json.dumps(results, indent=1))
    print("| Agent | Solved | False claims of success | Steps | Tokens | Seconds |\n|---|---:|---:|---:|---:|---:|")
    for name, rows in results.items():
        solved, *sums = (
            sum(row[key] for row in rows) for key in ("solved", "false_claim", "steps", "tokens", "seconds")
        )
        print(f"| {name} | {solved} of {len(rows)} | {' | '.join(f'{figure:,.0f}' for figure in sums)} |")


if __name__ == "__main__":
    try:
        main()
    except (RuntimeError, DeepWorkerError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"eval: {error}")
