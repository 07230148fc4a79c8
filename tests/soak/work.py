"""The user's set-up, and the fake model that does the work."""

import re
import threading
from collections import Counter
from random import Random

from tests.fakes.model_server import Fail, Say
from tests.inprocess import is_summary_request

DAILY_CAP, USUAL_COST, DEAR_COST = 0.5, 0.02, 0.6  # USD: of a day, and of one reply
RETENTION_DAYS = 2
FALLBACK = "spare-model"
OUTAGE_TEXT = "The service is unavailable"
_PRICES = {name: {"input": 1, "output": 1} for name in ("fake-model", FALLBACK)}
CONFIG = {"prices": _PRICES, "retention": f"{RETENTION_DAYS} days"}

REPORT, HOPELESS, DISPATCH = "Write the report.", "Write the report that cannot be written.", "Send a ticket."
_REPORTER = ["--workspace-per-thread", "--verify", "grep -qx right report.txt", "--verify-tries", "2"]
AGENTS = {
    "writer": [*_REPORTER, "--fallback-model", FALLBACK, "--allow", "execute(seq *)"],
    "thrifty": [*_REPORTER, "--daily-budget", str(DAILY_CAP)],
    "dispatcher": ["--workspace-per-thread", "--verify", "test -s ticket.txt", "--allow", "send_message_to_agent"],
    # All mail goes to its main thread, which lasts for the whole run.
    "clerk": ["--context-limit", "8000", "--verify", 'test -s ledger.txt && test -z "$(sort ledger.txt | uniq -d)"'],
}
# The agent, the task, how its times are written, and the hours between them.
SCHEDULES = [
    ("writer", REPORT, ["--every", "6h"], 6),
    ("thrifty", REPORT, ["--cron", "0 */8 * * *"], 8),
    ("dispatcher", DISPATCH, ["--every", "4h"], 4),
]
_FILLER = "The customer wrote at length about what went wrong. " * 60


def one_offs(plan):
    """The hour and the task of each `--at` schedule of the writer. Most fall due in the middle of a fault."""
    first = {spell.kind: spell for spell in reversed(plan.spells)}
    hours = [first[kind].start for kind in ("full disk", "rate limit")]
    return [(2, HOPELESS), *((hour, f"{REPORT} Only once, at hour {hour}.") for hour in hours)]


class Player:
    """It keeps no state of a job: like a real model, it goes by what the request shows."""

    def __init__(self, plan, hour, seed):
        self._plan, self._hour, self._seed = plan, hour, seed
        self.on_request = None  # called once, while the next request is open
        self.met = Counter()
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            action, self.on_request = self.on_request, None
        if action:
            action()
        faults = self._plan.at(self._hour())
        if failure := self._failure(request, faults):
            return failure
        if is_summary_request(request):
            return "Tickets came, and each went into the ledger."
        say = self._work(request)
        say.chunk, say.cost = 4096, DEAR_COST if "dear day" in faults else USUAL_COST
        return say

    def _failure(self, request, faults):
        spare = request.body["model"] == FALLBACK
        if "outage" in faults or ("partial outage" in faults and not spare):
            self.met["outage" if "outage" in faults else "partial outage"] += 1
            return Fail(503, OUTAGE_TEXT)
        if "dropped connections" in faults:
            self.met["dropped connections"] += 1
            raise ConnectionAbortedError
        if limit := faults.get("rate limit"):
            self.met["rate limit"] += 1
            return Fail(429, "Rate limit reached", {"retry-after": int((limit.end - self._hour()) * 3600) + 1})
        return None

    def _work(self, request):
        messages = request.messages
        asked = [message["text"] for message in messages if message["role"] == "user"]
        calls = [call for message in messages for call in message.get("calls", [])]
        if tickets := re.findall(r"Ticket (T\d+)", "\n".join(asked)):
            return _book(tickets[-1], calls, messages[-1])
        if DISPATCH in asked[0]:
            return _dispatch(f"T{request.number}", calls)
        return _report(HOPELESS in asked[0], calls, messages[-1], Random(f"{self._seed}/{request.number}"))


def _write(name, text):
    return "write_file", {"file_path": name, "content": text + "\n"}


def _report(hopeless, calls, last, random):
    if not calls:
        # Output that goes to a spill file, a command that nobody approved, and a first draft that may be wrong.
        commands = [("execute", {"command": command}) for command in ("seq 5000", "touch unapproved.txt")]
        return Say(calls=[*commands, _write("report.txt", "wrong" if hopeless or random.random() < 0.3 else "right")])
    if last["role"] == "user" and not hopeless:  # the check failed
        return Say(calls=[("read_file", {"file_path": "report.txt"}), _write("report.txt", "right")])
    return Say("The report is written.")


def _dispatch(ticket, calls):
    if not calls:
        return Say(calls=[_write("ticket.txt", ticket)])
    if calls[-1][0] == "write_file":
        text = f"Ticket {calls[-1][1]['content']}{_FILLER}"
        return Say(calls=[("send_message_to_agent", {"agent": "clerk", "message": text})])
    return Say("The ticket is sent.")


def _book(ticket, calls, last):
    booking = ("append_file", {"file_path": "ledger.txt", "content": ticket + "\n"})
    if booking not in calls:
        return Say(calls=[booking])
    if "unknown" in last["text"]:  # a kill cut the call off, so it looks before it writes again
        return Say(calls=[("grep", {"pattern": f"^{ticket}$", "path": "ledger.txt"})])
    if calls[-1][0] == "grep" and last["role"] == "tool" and "No matches" in last["text"]:
        return Say(calls=[booking])
    return Say("The ticket is booked.")
