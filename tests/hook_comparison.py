"""Run the same hooks under deep-worker and under the Claude Code CLI, against the fake model, and compare.

It is no part of the suite. Start it with `scripts/compare-hooks`, which gives it a network with loopback alone.
"""

import json
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from deep_worker.providers.claude_code_process import find_cli
from tests.fakes.model_server import FakeModel, Say
from tests.world import World

# It logs its input, and answers by what it is given. Each MARK_ word may or may not reach the model.
HOOK = r"""
import json, os, sys
given = json.load(sys.stdin)
event, seen = given["hook_event_name"], json.dumps(given.get("tool_input", given.get("prompt")))
given["project"], given["folder"] = os.environ["CLAUDE_PROJECT_DIR"], os.getcwd()
with open(sys.argv[1], "a") as log:
    log.write(json.dumps(given) + "\n")

def say(**specific):
    print(json.dumps({"hookSpecificOutput": {"hookEventName": event, **specific}}))

def block(text):
    print(text, file=sys.stderr)
    sys.exit(2)

if event == "SessionStart":
    print("MARK_start_" + given["source"])
elif event == "UserPromptSubmit":
    block("MARK_prompt_blocked") if "secret" in seen else say(additionalContext="MARK_prompt")
elif event == "PreToolUse":
    if "by-exit" in seen:
        block("MARK_exit")
    elif "by-json" in seen:
        say(permissionDecision="deny", permissionDecisionReason="MARK_json")
    elif "by-decision" in seen:
        print(json.dumps({"decision": "block", "reason": "MARK_decision"}))
    elif "by-ask" in seen:
        say(permissionDecision="ask")
    elif "rewrite" in seen:
        say(permissionDecision="allow", updatedInput={"command": "touch rewritten"})
    elif "broken" in seen:
        sys.exit(1)
    elif "unvouched" not in seen:
        say(permissionDecision="allow", additionalContext="MARK_before")
elif event == "PostToolUse":
    if "halt" in seen:
        print(json.dumps({"continue": False, "stopReason": "MARK_halt"}))
    elif "private" in seen:
        say(updatedToolOutput=given["tool_response"] | {"stdout": "MARK_redacted"})
    elif given["tool_name"] == "Edit":
        open(given["tool_input"]["file_path"], "a").write("formatted\n")
        block("MARK_lint")
    else:
        print("MARK_unheard")
elif event == "PostToolUseFailure":
    say(additionalContext="MARK_failure")
elif event in ("Stop", "SubagentStop") and not given["stop_hook_active"]:
    print(json.dumps({"decision": "block", "reason": "MARK_" + event}))
"""
EVENTS = "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure PreCompact Stop SubagentStop"
OURS = {"Bash": "execute", "Write": "write_file", "Read": "read_file", "Edit": "edit_file", "Agent": "task"}
# These differ from run to run, so only their type is compared.
VARYING = re.compile(
    r"(agent_)?transcript_path|duration_ms|session_crons\.\d+\.next_fire_at"
    r"|tool_response\.(totalDurationMs|totalTokens|usage\.input_tokens)"  # the system prompts differ in length
)
# Ids are numbered in the order of their first use, so the same fields must share one in both programs.
IDS = re.compile(r"(session|prompt|tool_use|agent)_id|tool_response\.agentId|(background_tasks|session_crons)\.\d+\.id")
# A sub-agent's result has these in Claude Code. We have no true value for them, and make none up.
UNKNOWN = re.compile(
    r"tool_response\.(harness(NoteCount|TailCount|SectionHash)|adviceNotes|usage\.(service_tier|speed|inference_geo"
    r"|iterations|fallback_credit|(cache_creation|server_tool_use|output_tokens_details)\.\w+))"
)
MODEL = "--model", "claude-sonnet-4-6", "--effort", "low"


def bash(command, **more):
    return "Bash", {"command": command, **more}


CRON = {"cron": "0 9 * * *", "prompt": "look"}
SCENARIOS = {  # the prompt, and the model's calls
    "guards": (
        "go",
        [bash(f"echo by-{way}") for way in ("exit", "json", "decision", "ask")] + [bash("touch unvouched")],
    ),
    "allowing": ("go", [bash("touch allowed", timeout=5000), bash("touch rewrite"), bash("touch ruled-out")]),
    "results": ("go", [bash("echo hi"), bash("echo oops; exit 3"), bash("printf 'MARK%s' _private")]),
    "files": (
        "go",
        [
            ("Write", {"file_path": "WORK/a.txt", "content": "one\n"}),
            ("Edit", {"file_path": "WORK/a.txt", "old_string": "one", "new_string": "two"}),
            ("Read", {"file_path": "WORK/a.txt"}),
        ],
    ),
    "parts of files": (
        "go",
        [
            ("Write", {"file_path": "WORK/a.txt", "content": "a\tb\n\tc\n" + "same\n" * 9 + "d"}),
            ("Read", {"file_path": "WORK/a.txt"}),
            ("Write", {"file_path": "WORK/a.txt", "content": "a\tb\n\te\n" + "same\n" * 9 + "f\ng\n"}),
            *(("Read", {"file_path": "WORK/a.txt", "offset": at, "limit": n}) for at, n in ((2, 2), (12, 2), (11, 9))),
            ("Write", {"file_path": "WORK/a.txt", "content": ""}),
            ("Read", {"file_path": "WORK/a.txt"}),
        ],
    ),
    # Each program starts these in its own way, so only `Stop` is hooked.
    "work ahead": ("go", [bash("sleep 20", run_in_background=True), ("CronCreate", CRON)]),
    "sub-agent": ("go", [("Agent", {"description": "look", "prompt": "look", "subagent_type": "general-purpose"})]),
    "continue: false": ("go", [bash("touch halt"), bash("touch later")]),
    "blocked prompt": ("a secret", []),
    "compaction": ("go", []),
    "failing guard": ("go", [bash("echo broken")]),
}


def replies(calls, workspace, is_ours):
    for name, arguments in json.loads(json.dumps(calls).replace("WORK", str(workspace))):
        if is_ours and "timeout" in arguments:
            arguments["timeout"] /= 1000
        if is_ours and name == "Agent":
            del arguments["prompt"]
        if is_ours and arguments.pop("run_in_background", False):
            arguments["server"] = True  # the turn would wait for any other job
        if is_ours and name == "CronCreate":
            name, arguments = bash("true")
        yield Say(calls=[(OURS[name] if is_ours else name, arguments)])


def run_ours(world, settings, prompt, name):
    flags = "--provider", "anthropic", *MODEL, "--unattended", "--deny", "Bash(touch ruled-out)"
    flags += "--context-limit", "200000"  # Claude Code uses only that much of this model's window
    if name == "work ahead":
        world.cli("schedule", "add", "--agent", "default", "--cron", CRON["cron"], CRON["prompt"])
        flags += "--allow", "Bash"
    done = world.cli_json("run", "--hooks", settings, *flags, prompt, code=None)
    if name == "compaction":
        world.cli("summarize", done["thread_id"])


def run_theirs(world, settings, prompt, name):
    env = {name: world.env[name] for name in ("HOME", "PATH", "TMPDIR", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")}
    for feature in ("NONESSENTIAL_TRAFFIC", "EXPERIMENTAL_BETAS", *["BACKGROUND_TASKS"] * (name != "work ahead")):
        env[f"CLAUDE_CODE_DISABLE_{feature}"] = "1"
    env |= {"CLAUDE_CODE_MAX_RETRIES": "0", "ENABLE_TOOL_SEARCH": "false"}
    command = ["timeout", "120", find_cli(), "--settings", settings, *MODEL, "--permission-mode", "default", "-p"]
    command += ["--verbose", "--input-format", "stream-json", "--output-format", "stream-json"]
    command += ["--allowedTools", "Bash"] * (name == "work ahead")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, cwd=world.workspace, **pipes) as cli:
        for text in [prompt, *["/compact"] * (name == "compaction")]:
            print(
                json.dumps({"type": "user", "message": {"role": "user", "content": text}}), file=cli.stdin, flush=True
            )
            if not any(json.loads(line)["type"] == "result" for line in cli.stdout):
                sys.exit(f"Claude Code gave no result in the scenario {name!r}.")
        if name == "work ahead":  # or it would wait for the job, and take another turn
            cli.terminate()
        cli.communicate()


def observe(run, name):
    """Return each hook's input, the workspace's files, and the marks that the model saw."""
    prompt, calls = SCENARIOS[name]
    with tempfile.TemporaryDirectory() as folder:
        root, model = Path(folder).resolve(), FakeModel().start()
        world, log, settings = World(root, model), root / "log", root / "settings.json"
        (root / "hook.py").write_text(HOOK)
        log.touch()
        hook = {"type": "command", "command": shlex.join([sys.executable, "-IS", str(root / "hook.py"), str(log)])}
        hooks = {event: [{"hooks": [hook]}] for event in (["Stop"] if name == "work ahead" else EVENTS.split())}
        settings.write_text(json.dumps({"hooks": hooks, "permissions": {"deny": ["Bash(touch ruled-out)"]}}))
        model.queue(*replies(calls, world.workspace, run is run_ours))
        if name == "compaction":  # Claude Code asks again for a summary without these tags
            model.queue("ok", "ok", "<summary>ok</summary>")
        try:
            run(world, settings, prompt, name)
        finally:
            world.close()
            model.stop()
        if model.refused:
            sys.exit(f"The fake model refused a request: {model.refused}")
        inputs = [json.loads(line) for line in log.read_text().replace(str(root), "").splitlines()]
        words = {word for request in model.requests for word in re.findall(rb"MARK_\w+", request.raw)}
        files = {path.name: path.read_text() for path in world.workspace.iterdir() if path.is_file()}
        return inputs, {"files": files, "marks": sorted(words), "requests": len(model.requests)}


def flat(value, ids, path=""):
    """Return the leaves of a hook's input by their dotted paths."""
    if value and isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: leaf for key, inner in items for at, leaf in flat(inner, ids, f"{path}.{key}".lstrip(".")).items()}
    if value and IDS.fullmatch(path):
        return {path: f"id {ids.setdefault(value, len(ids))}"}
    return {path: type(value).__name__ if VARYING.fullmatch(path) else json.dumps(value)}


def compare(name):
    """Return the number of equal fields, the fields that we cannot know, and every other difference."""
    (ours, our_effects), (theirs, their_effects) = observe(run_ours, name), observe(run_theirs, name)
    equal, unknown, differences, our_ids, their_ids = 0, set(), [], {}, {}
    if name == "failing guard":  # the intended difference: the call runs there, and not here
        ran = [given for given in theirs if given["hook_event_name"] == "PostToolUse"]
        theirs = [given for given in theirs if given not in ran]
        differences += [] if ran else ["Claude Code no longer runs a call whose guard fails"]
    for effects, inputs in ((our_effects, ours), (their_effects, theirs)):
        effects["events"] = [given["hook_event_name"] for given in inputs]
    if our_effects != their_effects or not ours:
        differences.append(f"effects: ours {our_effects}, theirs {their_effects}")
    for number, (a, b) in enumerate(zip(ours, theirs, strict=False)):
        mine, other = flat(dict(sorted(a.items())), our_ids), flat(dict(sorted(b.items())), their_ids)
        for key in sorted(mine.keys() | other.keys()):
            if mine.get(key) == other.get(key):
                equal += 1
            elif key not in mine and UNKNOWN.fullmatch(key):
                unknown.add(key)
            else:
                values = f"ours {mine.get(key, 'missing')}, theirs {other.get(key, 'missing')}"
                differences.append(f"input {number}, {a['hook_event_name']}, {key}: {values}")
    return equal, unknown, differences


def main():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Start this with scripts/compare-hooks, which cuts off the network.")
    total, all_unknown, failures = 0, set(), 0
    for name in sys.argv[1:] or SCENARIOS:
        equal, unknown, differences = compare(name)
        print(f"{name}: {equal} fields are equal", *differences, sep="\n  ", flush=True)
        total, all_unknown, failures = total + equal, all_unknown | unknown, failures + len(differences)
    print(f"Only Claude Code gives these {len(all_unknown)}: {', '.join(sorted(all_unknown))}")
    print(f"{total} fields are equal, and there are {failures} unexpected differences.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
