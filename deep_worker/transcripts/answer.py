"""A thread's final answer, as a document of its own."""

import json
from dataclasses import dataclass, field

from deep_worker.errors import Refused
from deep_worker.log.entries import Input, Reply, TurnEnd
from deep_worker.transcripts.outline import without_escapes
from deep_worker.transcripts.prose import Node, TooComplex, parse, text_of
from deep_worker.transcripts.record import Record


@dataclass(slots=True)
class Answer:
    record: Record
    text: str
    nodes: list[Node] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        """The first heading. The thread's title is the user's prompt, which a shared answer should not carry."""
        return next((text_of(node) for node in self.nodes if node[0] in ("h1", "h2", "h3")), "Answer")

    def as_json(self) -> str:
        return json.dumps({"version": 1, **self.record.facts(), "answer": self.text}, indent=2) + "\n"


def final_answer(record: Record) -> Answer:
    """Return the answer of the latest turn that completed with one."""
    answer, said, structured, outdated = None, "", "", False
    for entry in record.entries:
        if isinstance(entry, Input) and entry.starts_turn:
            said, outdated = "", True
        elif isinstance(entry, Reply):
            said = entry.text
        elif isinstance(entry, TurnEnd) and entry.status == "completed" and (_data(entry) or said.strip()):
            structured, outdated = _data(entry), False
            answer = Answer(record, structured or said)
    if not answer:
        raise Refused(f"Thread {record.row.id} has no answer yet. Leave out --answer to export what it holds.")
    if outdated:
        answer.warnings.append("The latest turn has no answer, so this is the answer of an earlier one.")
    if structured:
        answer.nodes = [["pre", {"language": "json"}, answer.text]]
        return answer
    try:
        answer.nodes = parse(without_escapes(answer.text))
    except TooComplex as why:
        answer.nodes = [["pre", {}, answer.text]]
        answer.warnings.append(f"The answer is not formatted, because {why}.")
    return answer


def _data(end: TurnEnd) -> str:
    """Return the answer as JSON, if it passed an output schema or came from a turn-ending tool."""
    result = end.totals.get("tool_result")
    return end.output or ("" if result is None else json.dumps(result, ensure_ascii=False, indent=2))
