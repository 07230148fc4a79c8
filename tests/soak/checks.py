"""The promises of a run. Each check yields what is broken."""

import re
from collections import Counter, defaultdict
from itertools import pairwise

from deep_worker.log.entries import Charge, Parked, Reply, Result, Summary
from tests.soak import work


def jobs_end_verified_or_told(run):
    told = defaultdict(list)
    for notification in run.record.notifications():
        told[notification["thread_id"]].append(notification)
    for job in run.record.jobs:
        if not (end := job.end):
            yield f"{job} never ended"
            continue
        notification = told[job.thread_id].pop(0) if told[job.thread_id] else {}
        if (notification.get("event"), notification.get("code")) != (end.status, end.code):
            yield f"{job} ended as {end.status} {end.code}, but the user was told {notification or 'nothing'}"
        elif end.status == "completed":
            if not (end.totals.get("verification") or {}).get("passed") or not _is_done(run, job):
                yield f"{job} counts as completed, but it is not verified or not done"
        elif not _has_true_cause(run, job, notification):
            yield f"{job} {end.status} for no good cause: {end.code}, {notification['reason']}"
    yield from (f"a notification too many: {extra}" for rest in told.values() for extra in rest)
    repeats = len(run.record.deliveries) - len(run.record.notifications())
    if repeats > (run.figures["kills"] + run.figures["upgrades"]) * len(work.AGENTS):
        yield f"{repeats} notifications came again, which is more than the daemon's restarts explain"


def _is_done(run, job):
    """Look at the work itself, and not at what the daemon says of it."""
    folder = run.workspace / job.agent
    if job.agent == "clerk":
        return (folder / "ledger.txt").read_text().split().count(_ticket(job.task)) == 1
    if job.agent == "dispatcher":
        return bool(_sent(job))
    return (folder / ".conversations" / job.thread_id / "report.txt").read_text() == "right\n"


def _has_true_cause(run, job, notification):
    if notification["code"] == "verify_failed":
        return job.task == work.HOPELESS and "report.txt" in notification["reason"]
    if notification["code"] != "outage" or not (replies := [job.start, *(r.time for r in job.of(Reply))]):
        return False
    last = run.hour(job.end.time)
    causes = {"outage": work.OUTAGE_TEXT, "rate limit": "Rate limit", "dropped connections": "connection"}
    named = any(text in notification["reason"] for kind, text in causes.items() if kind in run.plan.at(last))
    return named and last - run.hour(replies[-1]) >= 24


def work_goes_on_once_it_can(run):
    """No job stands still while nothing is wrong, unless its agent has spent the day's cap."""
    spent = _spend_by_day(run)
    for job in run.record.jobs:
        moments = [run.hour(entry.time) for entry in job.entries if not isinstance(entry, Parked)]
        for before, after in pairwise(moments):
            idle = [hour for hour in run.plan.ticks(before, after) if not _blocked(run, job.agent, hour, spent)]
            if len(idle) > 1:  # the one is the tick at which it went on
                yield f"{job} stood still from hour {before:.1f} to {after:.1f}, though nothing was wrong"


def _blocked(run, agent, hour, spent):
    harmless = {"dear day", "partial outage"} if agent == "writer" else {"dear day"}
    return run.plan.at(hour).keys() - harmless or (agent == "thrifty" and spent[hour // 24] >= work.DAILY_CAP)


def schedules_keep_time(run):
    """A due time starts one run, unless the last run is under way. A full disk delays it."""
    plan = run.plan
    for agent, task, _, period in work.SCHEDULES:
        jobs = [job for job in run.record.jobs if (job.agent, job.task) == (agent, task)]
        spans = [(run.hour(job.start), run.hour(job.end.time) if job.end else run.hour()) for job in jobs]
        for due in range(period, plan.days * 24, period):
            starts = [start for start, _ in spans if due <= start < due + period]
            free = next(hour for hour in plan.ticks(due - plan.tick, due + 48) if "full disk" not in plan.at(hour))
            is_busy = any(start < due <= end for start, end in spans)
            if len(starts) > 1 or not (is_busy or any(due <= start < free + plan.tick for start, _ in spans)):
                yield f"{agent}'s schedule, due at hour {due}, started runs at {starts}"
    for hour, task in work.one_offs(plan):
        starts = [run.hour(job.start) for job in run.record.jobs if job.task == task]
        if len(starts) != 1 or starts[0] < hour:
            yield f"the one-off schedule for hour {hour} started runs at {starts}"


def mail_arrives_once(run):
    sent = Counter(ticket for job in run.record.jobs for ticket in _sent(job))
    got = Counter(_ticket(job.task) for job in run.record.jobs if job.agent == "clerk")
    for ticket in sent | got:
        if (sent[ticket], got[ticket]) != (1, 1):
            yield f"ticket {ticket} was sent {sent[ticket]} times, and arrived {got[ticket]} times"


def _sent(job):
    if not any(result.effects.mailed for result in job.of(Result)):
        return []
    calls = [call for reply in job.of(Reply) for call in reply.calls if call.name == "send_message_to_agent"]
    return [_ticket(call.arguments["message"]) for call in calls]


def _ticket(text):
    return re.search(r"Ticket (T\d+)", text)[1]


def caps_hold(run):
    for day, spent in _spend_by_day(run).items():
        if spent >= work.DAILY_CAP + work.DEAR_COST:
            yield f"${spent:.2f} was spent on day {day + 1:.0f}, which is more than one call past the cap"


def _spend_by_day(run):
    spent = Counter()
    for job in run.record.jobs:
        for entry in job.of(Reply | Charge) if job.agent == "thrifty" else ():
            spent[run.hour(entry.time) // 24] += entry.cost_usd or 0
    return spent


def nothing_runs_unapproved(run):
    yield from (f"a command ran with no approval: {path}" for path in run.workspace.rglob("unapproved.txt"))


def requests_are_valid(run):
    yield from (f"the model refused {request}" for request in run.model.refused)


def no_bug_is_logged(run):
    yield from (f"daemon.log has a {traceback}" for traceback in run.record.tracebacks)


def old_threads_go(run):
    stored, updated = run.record.stored_threads(), {job.thread_id: job.entries[-1].time for job in run.record.jobs}
    for thread_id, when in updated.items():
        age = (run.hour() - run.hour(when)) / 24
        if abs(age - work.RETENTION_DAYS) > 0.25 and (thread_id in stored) != (age < work.RETENTION_DAYS):
            yield f"thread {thread_id} is {age:.1f} days old, and was {'kept' if thread_id in stored else 'removed'}"


def tally(run):
    """Count what the run went through. A zero means that it shows nothing about that."""
    jobs = run.record.jobs
    ends = Counter(job.end.code or job.end.status for job in jobs if job.end)

    def parked(cause):
        return sum(any(entry.cause == cause and not entry.fallback for entry in job.of(Parked)) for job in jobs)

    return {
        "jobs": len(jobs),
        "ended verified": ends["completed"],
        "failed their check, with one notification": ends["verify_failed"],
        "failed after a day of outage, with one notification": ends["outage"],
        "jobs parked by an outage": parked("outage"),
        "jobs parked by a rate limit": parked("rate_limit"),
        "jobs parked by the daily cap": parked("daily_budget"),
        "jobs that the fallback model worked on": sum(
            any(reply.model == work.FALLBACK for reply in job.of(Reply)) for job in jobs
        ),
        "calls denied for want of an approval": sum(r.status == "denied" for job in jobs for r in job.of(Result)),
        "mails in one long thread": sum(job.agent == "clerk" for job in jobs),
        "summaries of that thread": sum(len(job.of(Summary)) for job in jobs),
        "threads that retention removed": len({job.thread_id for job in jobs} - run.record.stored_threads()),
        "requests to the model": len(run.model.requests),
    }


CHECKS = (
    jobs_end_verified_or_told, work_goes_on_once_it_can, schedules_keep_time, mail_arrives_once, caps_hold,
    nothing_runs_unapproved, requests_are_valid, no_bug_is_logged, old_threads_go,
)  # fmt: skip
