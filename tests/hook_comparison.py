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
# These differ from run to run, so only their presence is compared.
VARYING = {"session_id", "transcript_path", "tool_use_id", "duration_ms", "agent_id", "agent_transcript_path"}


def bash(command, **more):
    return "Bash", {"command": command, **more}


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
        yield Say(calls=[(OURS[name] if is_ours else name, arguments)])


def run_ours(world, settings, prompt, compacts):
    flags = "--provider", "anthropic", "--model", "claude-sonnet-4-6", "--unattended", "--deny", "Bash(touch ruled-out)"
    done = world.cli_json("run", "--hooks", settings, *flags, prompt, code=None)
    if compacts:
        world.cli("summarize", done["thread_id"])


def run_theirs(world, settings, prompt, compacts):
    env = {name: world.env[name] for name in ("HOME", "PATH", "TMPDIR", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")}
    for name in ("NONESSENTIAL_TRAFFIC", "EXPERIMENTAL_BETAS", "BACKGROUND_TASKS"):
        env[f"CLAUDE_CODE_DISABLE_{name}"] = "1"
    env |= {"CLAUDE_CODE_MAX_RETRIES": "0", "ENABLE_TOOL_SEARCH": "false"}
    command = [find_cli(), "--settings", settings, "--model", "claude-sonnet-4-6", "--permission-mode", "default"]
    for words in [["-p", prompt], *[["--continue", "-p", "/compact"]] * compacts]:
        subprocess.run([*command, *words], env=env, cwd=world.workspace, input=b"", capture_output=True, timeout=120)


def observe(run, name):
    """Return each hook's input, the workspace's files, and the marks that the model saw."""
    prompt, calls = SCENARIOS[name]
    with tempfile.TemporaryDirectory() as folder:
        root, model = Path(folder).resolve(), FakeModel().start()
        world, log, settings = World(root, model), root / "log", root / "settings.json"
        (root / "hook.py").write_text(HOOK)
        log.touch()
        hook = {"type": "command", "command": shlex.join([sys.executable, "-IS", str(root / "hook.py"), str(log)])}
        hooks = {event: [{"hooks": [hook]}] for event in EVENTS.split()}
        settings.write_text(json.dumps({"hooks": hooks, "permissions": {"deny": ["Bash(touch ruled-out)"]}}))
        model.queue(*replies(calls, world.workspace, run is run_ours))
        try:
            run(world, settings, prompt, name == "compaction")
        finally:
            world.close()
            model.stop()
        if model.refused:
            sys.exit(f"The fake model refused a request: {model.refused}")
        inputs = [json.loads(line) for line in log.read_text().replace(str(root), "").splitlines()]
        words = {word for request in model.requests for word in re.findall(rb"MARK_\w+", request.raw)}
        files = {path.name: path.read_text() for path in world.workspace.iterdir() if path.is_file()}
        return inputs, {"files": files, "marks": sorted(words), "requests": len(model.requests)}


def flat(value, prefix=""):
    if not isinstance(value, dict):
        return {prefix[:-1]: "present" if prefix[:-1] in VARYING else value}
    return {name: leaf for key, inner in value.items() for name, leaf in flat(inner, f"{prefix}{key}.").items()}


def main():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Start this with scripts/compare-hooks, which cuts off the network.")
    equal, differences, only = 0, [], {"Claude Code": set(), "deep-worker": set()}
    for name in sys.argv[1:] or SCENARIOS:
        (ours, our_effects), (theirs, their_effects) = observe(run_ours, name), observe(run_theirs, name)
        for effects, inputs in ((our_effects, ours), (their_effects, theirs)):
            effects["events"] = [given["hook_event_name"] for given in inputs]
        print(f"{name}: {'the same' if our_effects == their_effects else 'different'} effects", flush=True)
        pairs = [(name, our_effects, their_effects)]
        for event in EVENTS.split():
            both = ([flat(given) for given in each if given["hook_event_name"] == event] for each in (ours, theirs))
            pairs += [(f"{event} {a.get('tool_name', '')}".strip(), a, b) for a, b in zip(*both, strict=False)]
        for where, mine, other in pairs:
            only["Claude Code"] |= other.keys() - mine.keys()
            only["deep-worker"] |= mine.keys() - other.keys()
            for key in sorted(mine.keys() & other.keys()):
                if mine[key] != other[key]:
                    differences.append(f"{where}, {key}: ours {mine[key]!r}, theirs {other[key]!r}")
                elif where != name:
                    equal += 1
    print(f"{equal} fields are equal. The differences:", *dict.fromkeys(differences), sep="\n  ")
    for program, names in only.items():
        print(f"Only {program} gives: {', '.join(sorted(names))}")


if __name__ == "__main__":
    main()
