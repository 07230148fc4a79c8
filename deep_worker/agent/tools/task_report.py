"""What a parent is told of its sub-agent's work. The user may have written to the sub-agent meanwhile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import dropwhile

from deep_worker.engine.thread import Thread
from deep_worker.log.effects import Pause, SubAgent
from deep_worker.log.entries import Entry, Input, Reply, TurnEnd
from deep_worker.log.parts import Usage, as_dict
from deep_worker.log.state import withheld
from deep_worker.store import log as sql
from deep_worker.tools.base import Output


async def report(child: Thread, task_id: str) -> Output:
    """Report on all that the sub-agent has done since the input `task_id`."""
    whole = child.entries
    if child.row.context_start > 1:  # a summary has taken some of them from memory
        whole = await child.store.run(lambda db: list(sql.read_entries(db, child.id)))
    entries = list(dropwhile(lambda entry: not (isinstance(entry, Input) and entry.id == task_id), whole))
    output = _latest_turn(child)
    output.text = "\n\n".join([*_exchanges(entries), output.text])
    if spent := output.effects.child:
        for end in _earlier_ends(entries):
            _add_turn(spent, end)
    return output


def _exchanges(entries: Sequence[Entry]) -> Iterator[str]:
    """Yield each message of the user, after the answer that its reply would otherwise replace."""
    answer, hidden = "", withheld(entries)
    for entry in entries:
        match entry:
            case Reply():
                answer = "" if entry.calls else entry.text.strip()
            case TurnEnd(status="completed"):
                answer = answer or str(entry.totals.get("tool_result") or "")
            case TurnEnd():
                answer = f"The sub-agent did not finish ({entry.status}): {entry.reason}"
            case Input(source="user") if entry.seq not in hidden:
                yield from filter(None, [answer])
                yield f"[deep-worker] The user wrote to the sub-agent: {entry.text}"
                answer = ""


def _earlier_ends(entries: Sequence[Entry]) -> Iterator[TurnEnd]:
    end = None
    for entry in entries:
        if isinstance(entry, TurnEnd):
            end = entry
        elif end and isinstance(entry, Input) and entry.starts_turn:
            yield end
            end = None


def _add_turn(spent: SubAgent, end: TurnEnd) -> None:
    cost, more = spent["cost_usd"], end.totals["cost_usd"]
    spent["steps"] += end.totals["steps"]
    spent["usage"] = as_dict(Usage(**spent["usage"]) + Usage(**end.totals["usage"]))
    spent["cost_usd"] = None if cost is None or more is None else cost + more


def _latest_turn(child: Thread) -> Output:
    row, turn, said = child.row, child.row.turn, child.reply.text.strip() if child.reply else ""
    effects = row.for_parent()
    if row.status == "completed":
        return Output(said or str(turn.tool_result or "The sub-agent finished with no report."), effects=effects)
    if row.status == "paused":  # it met a limit that the user set, so the parent must not just start another
        effects.pause = Pause(reason=f"Sub-agent {child.id} paused: {row.reason}", code=row.code)
    text = f"The sub-agent did not finish ({row.status}): {row.reason}\n"
    text += f"Its last words: {said}\n" if said else ""
    return Output(f"{text}To let it go on, call task with resume={child.id!r}.", "error", effects=effects)
