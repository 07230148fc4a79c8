"""Handwritten Claude Code records."""

import json

MARKUP = "<script>alert(1)</script>\n```\n# heading ![x](http://localhost/x.png)\x1b[31m\x1b["


def record(uuid, parent, kind, content=None, id=None, **more):
    message = {"role": kind, "content": content, "id": id}
    stamp = "2025-03-01T10:00:00.000Z"
    return {"type": kind, "uuid": uuid, "parentUuid": parent, "timestamp": stamp, "message": message, **more}


def use(id, **arguments):
    return [{"type": "tool_use", "id": id, "name": "Bash", "input": arguments}]


def result(id, content, **more):
    return [{"type": "tool_result", "tool_use_id": id, "content": content, **more}]


PARALLEL = [
    record("u1", None, "user", "Count the files"),
    record("old", "u1", "assistant", "an abandoned answer", "m0"),
    record("meta", "u1", "user", "a caveat", isMeta=True),
    record("a0", "meta", "assistant", [{"type": "thinking", "thinking": "hm", "signature": "x"}], "m1"),
    record("a1", "a0", "assistant", use("t1", command="ls \ud800"), "m1"),
    record("a2", "a1", "assistant", use("t2", command="pwd"), "m1"),
    record("r2", "a2", "user", result("t2", [{"type": "text", "text": MARKUP}], is_error=True)),
    record("r1", "a1", "user", result("t1", "a.txt")),
    record("p", "r1", "progress"),
    record("a3", "p", "assistant", [{"type": "text", "text": "One file."}, *use("t3", command="wc")], "m2"),
    record("u1", None, "user", "Count the files"),
    record("tail", "a3", "user", "a reminder", isMeta=True),
    record("side", "a3", "user", "a sub-agent's task", isSidechain=True),
    {"type": "custom-title", "customTitle": "Counting <files>"},
    {"type": "ai-title", "aiTitle": "Files"},
]


def save(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(item) + "\n" for item in records))
    return path
