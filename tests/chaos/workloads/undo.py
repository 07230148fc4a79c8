"""Snapshots, undo and redo. Threads of the agent `default` change files at desks, which are folders of their own.

The user writes only the files `mine-*` and the last line of the shared ones, so no undo meets a conflict. What a desk
holds apart from that is its view. An undo must bring back the view that the user saw before those turns.
"""

import re
from contextlib import suppress
from typing import NamedTuple

from deep_worker.client.transport import DaemonGone
from deep_worker.config.paths import new_id
from deep_worker.errors import DeepWorkerError
from deep_worker.log.entries import Input
from deep_worker.snapshots import store, versions
from tests.chaos.workloads.base import AGENTS, Workload
from tests.fakes.model_server import Say
from tests.snapshots.desk import tree

_AGENT, _FLAGS = "default", AGENTS["bob"] | {"skip_permissions": True, "max_steps": 0}
_SHARED = ("one", "two", "sub/three")
_OLD_FILES = 40  # enough for the first snapshot to be a pack
_DESKS = 3
_MOST_CALLS = 2  # in one turn
_COMMANDS = (
    "sed -i 's/^agent:/agent: {token}/' one two sub/three",
    "mkdir -p made/{token}; echo a > made/{token}/a; sleep 0.03; ln -s a made/{token}/link",
    "rm -f old/{number}; touch made-{token}",
    "mv old/{number} old/{token}; chmod u+x one; echo {token} >> log",
)
_VERSIONS = {"files": ["version"], "changes": ["old", "new"], "undo_files": ["old", "new"]}


class Turn(NamedTuple):
    start: int  # the steps before it
    view: dict  # before it


class Reversal(NamedTuple):
    """An undo or a redo that has no answer yet, and what must be so after it."""

    route: str
    body: dict
    step: int
    view: dict
    turns: list
    undone: list


class Desk:
    def __init__(self, folder):
        self.folder, self.thread = folder, None
        for part in ("sub", "old"):
            (folder / part).mkdir(parents=True)
        for name in _SHARED:
            (folder / name).write_text("agent:\n2\n3\n4\nuser:\n")
        for number in range(_OLD_FILES):
            (folder / f"old/{number}").write_text(f"{number}\n")
        self.start = self.seen = self.view()
        self.edits = dict.fromkeys(_SHARED, "")  # all that the user has written
        self.steps = self.calls_left = 0
        self.turns = []  # those whose changes stand
        self.undone = []  # for each undo that may be redone: its step, and the turns and the view before it
        self.message = self.reversal = None  # each is sent until it is answered
        self.at_work, self.reversals, self.told = False, 0, 0

    def view(self):
        return {
            name: (mode, re.sub(rb"user:.*", b"", data) if name in _SHARED else data)
            for name, (mode, data) in tree(self.folder).items()
            if not name.startswith("mine-")
        }

    def edit(self, random):
        name, word = random.choice([*_SHARED, f"mine-{random.randrange(3)}"]), f" u{random.randrange(10**6)}"
        path = self.folder / name
        text = path.read_text() if name in self.edits else "user:\n"
        path.write_text(f"{text[:-1]}{word}\n")
        self.edits[name] = self.edits.get(name, "") + word

    def lost_edits(self):
        texts = {name: path.read_text() for name in self.edits if (path := self.folder / name).exists()}
        return [name for name, words in self.edits.items() if not texts.get(name, "").endswith(f"user:{words}\n")]


def _differing(one, other):
    return sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))


class Undos(Workload):
    points = (
        *(f"snapshot/{step}" for step in ("open", "blob", "edit", "close")),
        *(f"undo/{step}" for step in ("plan", "file", "applied", "told")),
        f"{_AGENT}:input:system",
    )
    proof = (
        "turns whose changes were compared with their record",
        "undos acknowledged",
        "redos acknowledged",
        "undos and redos sent again for want of an answer",
        "undos and redos that a kill left half done",
        "edits by the user",
    )

    def __init__(self, world, random):
        super().__init__(world, random)
        self.desks = [Desk(world.root / f"desk-{number}") for number in range(_DESKS)]
        self.problems, self.counts, self.winding_down = [], dict.fromkeys(self.proof, 0), False

    def reply(self, request, random):
        if not (found := re.search(rb"Work at desk (\d)", request.raw)):
            return None
        desk, token = self.desks[int(found[1])], f"d{request.number}"
        if self.winding_down or not desk.calls_left:
            return "Done."
        desk.calls_left -= 1
        command = random.choice(_COMMANDS).format(token=token, number=random.randrange(_OLD_FILES))
        edit = {"file_path": random.choice(_SHARED), "old_string": "agent:", "new_string": f"agent: {token}"}
        by_tool = [("edit_file", edit), ("write_file", {"file_path": f"new/{token}/file", "content": token})]
        return Say(calls=random.sample([("execute", {"command": command}), random.choice(by_tool)], 2))

    def drive(self, winding_down):
        self.winding_down = winding_down
        for desk in self.desks:
            if desk.reversal:
                self._ask_again(desk)
            elif desk.message:
                self._send(desk)
            elif desk.at_work:
                self._look(desk)
        idle = [desk for desk in self.desks if not desk.at_work]
        if winding_down:
            for desk in (desk for desk in idle if desk.turns):
                self._undo(desk, 0)
        elif idle:
            self._act(idle)

    def busy(self):
        return any(desk.at_work or desk.reversal or desk.turns for desk in self.desks)

    def _act(self, idle):
        """Most lives are left to the other work. One whose kill waits for a point of this gets what leads there."""
        random, awaited = self.random, self.awaited or ""
        wants_turn = awaited.startswith("snapshot/")
        if not awaited and random.random() < 0.8:
            return
        ready = [desk for desk in idle if desk.turns or desk.undone]
        if ready and not wants_turn and (awaited or random.random() < 0.6):
            self._edit(desk := random.choice(ready))
            if desk.undone and (not desk.turns or random.random() < 0.5):
                step, turns, view = desk.undone[-1]
                self._ask(desk, Reversal("redo", {"key": new_id()}, step, view, turns, desk.undone[:-1]))
            else:
                self._undo(desk, random.choice([None, None, random.choice(desk.turns).start]))
        elif len(idle) > (1 if awaited else _DESKS - 1):
            self._edit(desk := random.choice(idle))
            desk.at_work, desk.calls_left, desk.undone = True, random.randint(1, _MOST_CALLS), []
            body = {"cwd": str(desk.folder), "env": self.world.env, "flags": _FLAGS, "key": new_id()}
            desk.message = body | {"thread": desk.thread or "new", "text": f"Work at desk {self.desks.index(desk)}."}
            self._send(desk)

    def _edit(self, desk):
        desk.edit(self.random)
        self.counts["edits by the user"] += 1

    def _send(self, desk):
        desk.thread = self.world.client.post(f"/internal/agents/{_AGENT}/send", desk.message)["thread_id"]
        desk.message = None

    def _post(self, desk, route, body):
        return self.world.client.post(f"/internal/threads/{desk.thread}/{route}", body)

    def _look(self, desk):
        """Once the turn has ended, what it changed must be what the daemon has recorded."""
        state = self.world.client.get(f"/v1/threads/{desk.thread}")
        if state["code"] == "crash_loop":
            self._post(desk, "resume", {"cwd": str(desk.folder), "env": self.world.env, "flags": {}})
        if state["status"] != "completed":
            return
        diff, view = self._post(desk, "diff", {"with_patch": False}), desk.view()
        files = [{name: held for name, held in each.items() if held[1] is not None} for each in (desk.start, view)]
        if missed := {*_differing(*files)} ^ {file["path"] for file in diff["files"]} or diff["warnings"]:
            self._broken(desk, f"the diff and the files disagree: {missed}")
        desk.turns = [*desk.turns, Turn(desk.steps, desk.seen)] if view != desk.seen else desk.turns
        desk.at_work, desk.steps, desk.seen = False, desk.steps + state["steps"], view
        self.counts["turns whose changes were compared with their record"] += 1

    def _undo(self, desk, to):
        step = desk.turns[-1].start if to is None else to
        kept = [turn for turn in desk.turns if turn.start < step]
        body = {"key": new_id(), "to": to, "unsure": "undo"}  # a call that a kill cut off is unsure
        undone = [*desk.undone, (step, desk.turns, desk.seen)]
        self._ask(desk, Reversal("undo", body, step, desk.turns[len(kept)].view, kept, undone))

    def _ask(self, desk, reversal):
        desk.reversal = reversal
        try:
            self._answered(desk, self._post(desk, reversal.route, reversal.body))
        except DaemonGone:
            with suppress(FileNotFoundError):
                is_half_done = desk.view() not in (desk.seen, reversal.view)
                self.counts["undos and redos that a kill left half done"] += is_half_done
            self._edit(desk)
            raise

    def _ask_again(self, desk):
        """The daemon must finish it unasked, as the user may never come back. A diff waits for the agent's start."""
        self._post(desk, "diff", {"with_patch": False})
        if (view := desk.view()) not in (desk.seen, desk.reversal.view):
            self._broken(desk, f"its {desk.reversal.route} is left half done: {_differing(view, desk.reversal.view)}")
        self.counts["undos and redos sent again for want of an answer"] += 1
        self._answered(desk, self._post(desk, desk.reversal.route, desk.reversal.body))

    def _answered(self, desk, report):
        asked, desk.reversal = desk.reversal, None
        if not report["applied"] or report["warnings"] or report["step"] != asked.step:
            self._broken(desk, f"its {asked.route} to step {asked.step} was answered with {report}")
        if wrong := _differing(desk.view(), asked.view):
            self._broken(desk, f"these are wrong after an acknowledged {asked.route}: {wrong}")
        if lost := desk.lost_edits():
            self._broken(desk, f"its {asked.route} lost the user's edits to {lost}")
        desk.seen, desk.turns, desk.undone = asked.view, asked.turns, asked.undone
        desk.reversals, desk.told = desk.reversals + 1, desk.told + bool(report["files"])
        self.counts[f"{asked.route}s acknowledged"] += 1

    def _broken(self, desk, what):
        self.problems.append(f"{desk.folder.name}: {what}")

    def check(self, record, figures):
        figures.update(self.counts)
        yield from self.problems
        inputs = {row.id: [e.text for e in entries if isinstance(e, Input)] for _, row, entries in record.threads}
        for desk in self.desks:
            if wrong := _differing(desk.view(), desk.start) + desk.lost_edits():
                yield f"{desk.folder.name} does not end as its starting files plus the user's edits: {wrong}"
            if (told := sum("] The user has " in text for text in inputs.get(desk.thread, []))) != desk.told:
                yield f"{desk.folder.name} had {desk.told} undos and redos, and its model was told of {told}"
        for agent in filter(store.exists, self.world.home.agents()):
            with store.opened(agent) as opened:
                yield from (f"snapshots of {agent.name}: {problem}" for problem in self._check_store(agent, opened))

    def _check_store(self, agent, opened):
        db = opened.db
        if (lines := db.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
            yield f"integrity_check says {lines}"
        for (tag,) in db.execute("SELECT tag FROM windows"):
            yield f"the window {tag} is left open"
        for (reason,) in db.execute("SELECT DISTINCT reason FROM gaps"):
            yield f"steps went unrecorded: {reason}"
        for desk in self.desks if agent.name == _AGENT else ():
            states = [state for (state,) in db.execute("SELECT state FROM undos WHERE thread_id = ?", [desk.thread])]
            if states != ["told"] * desk.reversals:
                yield f"{desk.folder.name} had {desk.reversals} undos and redos, which are stored as {states}"
        query = " UNION ".join(f"SELECT {column} FROM {table}" for table, own in _VERSIONS.items() for column in own)
        named = (versions.parse(text) for (text,) in db.execute(query) if text)
        for oid in {version.oid for version in named if version.oid and version.is_saved}:
            try:
                opened.objects.read(oid)
            except DeepWorkerError as error:
                yield f"blob {oid} does not read back: {error}"
