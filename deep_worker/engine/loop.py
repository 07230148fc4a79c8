"""The agent loop. It reads where it stands from the log, so a fresh turn and a recovered one are the same."""

from __future__ import annotations

from collections import Counter

from deep_worker.engine.answer_checks import checked
from deep_worker.engine.budget import raising_flag
from deep_worker.engine.compaction import shrink
from deep_worker.engine.folder_instructions import add_folder_instructions
from deep_worker.engine.job_wait import JobWait
from deep_worker.engine.model_call import ask_model
from deep_worker.engine.own_commands import require_confinement
from deep_worker.engine.parking import Postponed, naps, park
from deep_worker.engine.requests import Halt
from deep_worker.engine.runtime import Runtime, RuntimeSource
from deep_worker.engine.setup import needs_more_tools, record_setup
from deep_worker.engine.thread import Thread, note
from deep_worker.engine.user_hooks.turns import on_prompts, on_start
from deep_worker.engine.worktrees import tend_worktree
from deep_worker.errors import DeepWorkerError
from deep_worker.log.entries import Input, Reply, Result, TurnEnd
from deep_worker.providers.base import ModelError

MAX_SERVER_PAUSES = 5
_STILL_REPORT = "That was from the user. Heed it and finish your task. Your last reply is still your report."


async def run_turn(thread: Thread, runtimes: RuntimeSource, job_wait: JobWait) -> TurnEnd:
    """Take steps until the turn ends, and return its end, not yet committed."""
    end = await _take_steps(thread, runtimes, job_wait)
    if end.code == "budget" and not thread.row.parent_id:  # the command that ends its reason would only pause again
        end.reason += f" {await raising_flag(thread, (await runtimes(thread)).settings)}"
    return end


async def _take_steps(thread: Thread, runtimes: RuntimeSource, job_wait: JobWait) -> TurnEnd:
    recorded = None
    while True:
        runtime = await runtimes(thread)
        await tend_worktree(thread, runtime, turn_begins=not recorded)
        if not recorded:
            await require_confinement(thread, runtime)
        if thread.step and thread.step.open_calls():
            from deep_worker.engine.tool_calls import run_calls

            await run_calls(thread, runtimes, runtime, thread.step)
            continue
        if end := await checked(thread, runtime, _ended_by_a_tool(thread)):
            return end
        if await naps(thread, runtime):
            await summarize_if_wanted(thread, runtime)
            continue
        await _take_steering(thread)
        if thread.row.awaits_jobs:
            await job_wait.until_news()
            await summarize_if_wanted(thread, await runtimes(thread))
            continue
        if end := await checked(thread, runtime, _answered(thread)) or _held_back(thread, runtime):
            return end
        if thread.step and not thread.step.calls and thread.step.reply.stop != "pause":
            await thread.commit(note("Your last reply ended early. Go on from there, in smaller pieces."))
        await on_start(thread, runtime)
        if end := await on_prompts(thread, runtime):
            return end
        try:
            if runtime is not recorded or needs_more_tools(thread, runtime):
                await record_setup(thread, runtime)
                recorded = runtime
            await add_folder_instructions(thread, runtime)
            await summarize_if_wanted(thread, runtime)
            await ask_model(thread, runtime)
        except Postponed as why:
            if end := await park(thread, runtime, why):
                return end
        except ModelError as error:
            return TurnEnd("failed", str(error), error.fault)
        except Halt as halt:
            return TurnEnd("failed", str(halt), halt.code) if halt.failed else _pause(thread, str(halt), halt.code)


async def summarize_if_wanted(thread: Thread, runtime: Runtime) -> None:
    """Write the summary that a user asked for. A failure goes to whoever asked, and does not end the turn."""
    if wanted := thread.summary_wanted:
        try:
            await shrink(thread, runtime)
            wanted.set_result(None)
        except (Halt, ModelError, Postponed) as error:
            wanted.set_exception(DeepWorkerError(str(error)))
        thread.summary_wanted = None


async def _take_steering(thread: Thread) -> None:
    if steering := [queued.input for queued in thread.inbox if queued.steer]:
        for input in steering:
            input.starts_turn = False
        owes_report = thread.row.parent_id and any(input.source == "user" for input in steering)
        await thread.commit(*steering, *([note(_STILL_REPORT)] if owes_report else []))


def _ended_by_a_tool(thread: Thread) -> TurnEnd | None:
    if thread.row.turn.tool_result is not None:
        return TurnEnd("completed")
    for result in thread.step.results.values() if thread.step else ():
        if (pause := result.effects.pause) and thread.row.turn.resumed_seq < result.seq:
            return _pause(thread, pause["reason"], pause["code"])
    return None


def _answered(thread: Thread) -> TurnEnd | None:
    """Return the end of the turn if the latest reply made no call and needs no follow-up."""
    if not thread.step or thread.step.calls:
        return None
    reply = thread.step.reply
    if reply.stop == "end":
        return TurnEnd("completed")
    if thread.row.turn.resumed_seq > reply.seq:
        return None
    if reply.stop == "refusal":
        return TurnEnd("failed", "The model refused. Reword the request, or use another model.", "refusal")
    if reply.stop == "pause":
        recent = [entry.stop for entry in thread.entries[-MAX_SERVER_PAUSES:] if isinstance(entry, Reply)]
        if recent.count("pause") < MAX_SERVER_PAUSES:
            return None
        return _pause(thread, "The provider keeps pausing its reply.", "server_pause")
    return _pause(thread, "The reply was cut off at the model's limit.", "cut_off")


def _held_back(thread: Thread, runtime: Runtime) -> TurnEnd | None:
    """Return a pause if the model must not be called."""
    turn, limit = thread.row.turn, runtime.settings.max_steps
    if limit and turn.steps - turn.resumed_at >= limit:
        reached = f"Reached the limit of {limit} step{'s' * (limit != 1)} (--max-steps)."
        return _pause(thread, f"{reached} {_work_done(thread)}", "step_limit")
    if problem := runtime.settings.model_problem(thread.store.agent.name, thread.root_id):
        return TurnEnd("paused", problem, "no_model")
    return None


def _work_done(thread: Thread) -> str:
    used: Counter[str] = Counter()
    for entry in thread.entries:
        if isinstance(entry, Input) and entry.starts_turn:
            used.clear()
        elif isinstance(entry, Result):
            used[entry.name if entry.status == "ok" else f"{entry.name} ({entry.status})"] += 1
    return f"Calls so far: {', '.join(f'{name} ×{count}' for name, count in used.most_common()) or 'none'}."


def _pause(thread: Thread, reason: str, code: str) -> TurnEnd:
    """Return a pause. A sub-agent's names no command, since the user resumes its parent."""
    return TurnEnd("paused", reason if thread.row.parent_id else f"{reason} Go on with: dwcli resume {thread.id}", code)
