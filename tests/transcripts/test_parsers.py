import copy
import json
import random

import pytest

from deep_worker.engine.context import Context
from deep_worker.errors import Refused
from deep_worker.log.entries import Input, Reply, Result, TurnEnd
from deep_worker.transcripts import claude, importing, wdagent
from tests.transcripts.samples import MARKUP, PARALLEL, record, save


def texts(parsed):
    return [entry.text for entry in parsed.entries if isinstance(entry, Input | Reply | Result)]


def test_parallel_calls_are_recovered_from_the_tree(tmp_path):
    path = save(tmp_path / "t.jsonl", PARALLEL)
    save(tmp_path / "t/subagents/deep/agent-1.jsonl", [])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n") + b'{"cut\n' + b"[" * 5000)
    parsed = claude.parse(path)
    assert texts(parsed)[:5] == ["Count the files", "", "a.txt", MARKUP, "One file."]
    assert [call.arguments["command"] for call in parsed.entries[1].calls] == ["ls \ufffd", "pwd"]
    assert [entry.status for entry in parsed.entries if isinstance(entry, Result)] == ["ok", "error", "unknown"]
    assert parsed.title == "Counting <files>"
    assert parsed.skipped == {
        "Claude Code's own records": 3,
        "sub-agent and team records": 1,
        "unreadable lines": 2,
        "thinking blocks": 1,
        "records on other branches or before a compaction": 1,
        "sub-agent transcripts": 1,
    }


def test_a_compaction_and_a_cycle_end_the_walk(tmp_path):
    compacted = [
        record("u", None, "user", "early"),
        record("b", None, "system", subtype="compact_boundary", logicalParentUuid="u"),
        record("s", "b", "user", "the summary", isCompactSummary=True),
    ]
    assert texts(claude.parse(save(tmp_path / "t.jsonl", compacted))) == ["the summary"]
    cycle = [record("u", "a", "user", "one"), record("a", "u", "assistant", "two")]
    assert texts(claude.parse(save(tmp_path / "t.jsonl", cycle))) == ["one", "two"]


def test_damaged_records_still_give_a_log_that_can_be_stored_and_sent(tmp_path):
    rng = random.Random(3)
    for _ in range(200):
        records = copy.deepcopy(PARALLEL)
        for _ in range(6):
            target = rng.choice(records)
            while isinstance(target[key := rng.choice(list(target))], dict | list) and target[key]:
                inner = target[key][0] if isinstance(target[key], list) else target[key]
                if not isinstance(inner, dict):
                    break
                target = inner
            target[key] = rng.choice([None, 10**400, float("nan"), [], {}, [1], "\udfff", "a1", True])
        try:
            entries = claude.parse(save(tmp_path / "t.jsonl", records)).entries
        except Refused:
            continue
        assert json.dumps([e.data() for e in entries], ensure_ascii=False, allow_nan=False).encode()
        assert isinstance(entries[-1], TurnEnd)
        assert sum(len(e.calls) for e in entries if isinstance(e, Reply)) == sum(e.kind == "result" for e in entries)
        assert Context(entries).conversation().messages


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "t.jsonl", "wb") as file:
        file.truncate(importing.MAX_BYTES + 1)
    with pytest.raises(Refused, match="over 256 MB"):
        claude.parse(tmp_path / "t.jsonl")


def test_wdagent_actions_become_calls_with_their_results(tmp_path):
    actions = [
        {"type": "shell", "command": "ls"},
        {"type": "capability", "name": "web_search", "input": "owls"},
        {"type": "file", "operation": "write", "path": "a.txt", "content": "x"},
        {"type": "done", "text": "Done."},
    ]
    history = [{"role": "system", "content": "Be good."}, {"role": "User", "content": "Go", "timestamp": 1.7e12}, 7]
    history += [{"role": "assistant", "content": json.dumps({"thought": "so", "action": a})} for a in actions]
    history.insert(5, {"role": "system", "content": "Owls hoot."})
    steps = [{"action": actions[0], "result": {"success": False, "output": "no", "duration_ms": 12}}]
    (tmp_path / "history.json").write_text(json.dumps(history))
    (tmp_path / "steps.json").write_text(json.dumps(steps))
    parsed = wdagent.parse(tmp_path)
    assert [(c.name, c.arguments) for e in parsed.entries if isinstance(e, Reply) for c in e.calls] == [
        ("execute", {"command": "ls"}),
        ("web_search", {"input": "owls"}),
        ("write_file", {"file_path": "a.txt", "content": "x"}),
    ]
    results = [e for e in parsed.entries if isinstance(e, Result)]
    assert [e.status for e in results] == ["error", "ok", "unknown"]
    assert (results[0].duration_ms, results[1].text, texts(parsed)[-1]) == (12, "Owls hoot.", "Done.")
    assert {e.time for e in parsed.entries} == {1.7e9}
    assert parsed.skipped == {"system prompts": 1, "unreadable messages": 1}
    (tmp_path / "steps.json").write_text("[{")
    with pytest.raises(Refused, match=r"steps\.json as JSON"):
        wdagent.parse(tmp_path)
