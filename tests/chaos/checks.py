"""The promises that hold whatever the work was."""

from bisect import bisect

from deep_worker.log.entries import Reply, Resumed, TurnEnd


def errors_logged(world):
    for line in world.home.daemon_log.read_text(errors="replace").splitlines():
        if " ERROR " in line or "Traceback" in line:
            yield f"daemon.log says: {line}"


def check(record, figures):
    world, ends = record.world, record.entries(TurnEnd)
    recoveries = [entry.time for entry in record.entries(Resumed) if entry.after_crash]
    figures["threads"] = len(record.threads)
    figures["steps"] = len(record.entries(Reply))
    figures["model requests"] = len(world.model.requests)
    figures["turns recovered"] = len(recoveries)
    figures["daemons that recovered a turn"] = len({bisect(record.births, time) for time in recoveries})
    figures["pauses for a crash loop"] = sum(end.code == "crash_loop" for end in ends)
    for request in world.model.refused:
        yield f"the model refused {request}"
    for agent, lines in record.integrity.items():
        if lines != ["ok"]:
            yield f"integrity_check of {agent}: {lines}"
    for end in ends:
        if end.status == "failed" or (end.status == "paused" and end.code != "crash_loop"):
            yield f"a turn ended as {end.status}: {end.reason}"
    for agent, row, entries in record.threads:
        # A sub-agent that paused goes on only if its parent's model asks for that.
        if row.unfinished or (row.status != "completed" and not row.parent_id):
            yield f"thread {row.id} of {agent.name} is left {row.status}"
        if [entry.seq for entry in entries] != list(range(1, row.last_seq + 1)):
            yield f"the log of thread {row.id} has a gap"
    for call in record.calls():
        if len(call.results) != 1:
            yield f"a call of {call.agent} has the results {call.statuses}: {call.arguments}"
    if record.queued:
        yield f"{record.queued} inputs are left in a queue"
    yield from errors_logged(world)
