"""These slash commands only show something."""

from __future__ import annotations

from deep_worker.cli.output import counted, one_line
from deep_worker.cli.threads import agents_named
from deep_worker.client.transport import Json
from deep_worker.transcripts import replay
from deep_worker.transcripts.record import load
from dwcli.interactive.cards import duration
from dwcli.interactive.slash.base import BadArguments, SlashContext, agent_of, require_messages, table
from dwcli.plain.render import describe_call

_RECENT_STEPS = 20


def steps(chat: SlashContext, text: str) -> None:
    everything = text.lower() == "all"
    if text and not everything and not (text.isdecimal() and len(text) < 10 and int(text)):
        raise BadArguments
    require_messages(chat)
    thread = chat.thread
    if not (found := replay.steps(load(agents_named(thread.client.home, thread.agent)[0], thread.id))):
        return chat.say("No step has finished yet.")
    shown = found if everything else found[-int(text or _RECENT_STEPS) :]
    rows = [row for step in shown for row in _step_rows(step)]
    chat.show(table(["STEP", "MODEL", "TOOL", "RESULT", "ACTION"], rows, "ACTION"))
    in_model = sum(step["duration_ms"] for step in found)
    in_tools = sum(action["result"]["duration_ms"] for step in found for action in step["actions"] if action["result"])
    totals = f"{counted(len(found), 'step')}: {duration(in_model)} in the model, {duration(in_tools)} in tools."
    return chat.say(totals + " /steps all shows them all." * (len(shown) < len(found)), "dim")


def _step_rows(step: Json) -> list[list[object]]:
    lead = [step["step"], duration(step["duration_ms"])]
    rows: list[list[object]] = []
    for action in step["actions"]:
        result, arguments = action["result"], action["arguments"]
        outcome = [duration(result["duration_ms"]), result["status"]] if result else ["", "pending"]
        what = describe_call(action) if isinstance(arguments, dict) else f"{action['name']} {arguments}"
        rows.append([*(["", ""] if rows else lead), *outcome, what])
    return rows or [[*lead, "", "answer", step["answer"]]]


def jobs(chat: SlashContext, text: str) -> None:
    if not (found := agent_of(chat).resources(chat.caller, chat.thread.id)["jobs"]):
        return chat.say("This thread has no background jobs. The agent starts one for a long command.")
    rows = [
        [job["id"], job["status"], "" if job["exit_code"] is None else job["exit_code"], job["command"]]
        for job in found
    ]
    chat.show(table(["JOB", "STATUS", "EXIT", "COMMAND"], rows, "COMMAND"))
    return chat.say(f"The latest one's output: {found[-1]['output_file']}", "dim")


def skills(chat: SlashContext, text: str) -> None:
    resources = agent_of(chat).resources(chat.caller, chat.thread.id)
    if rows := [[skill["name"], skill["description"]] for skill in resources["skills"]]:
        chat.show(table(["SKILL", "DESCRIPTION"], rows, "DESCRIPTION", wrap=True))
    else:
        chat.say(f"No skills. Add one as {chat.thread.client.home.root}/skills/NAME/SKILL.md, or with --skills.")
    for warning in resources["warnings"]:
        chat.say(f"Warning: {warning}", "yellow")


def mcp(chat: SlashContext, text: str) -> None:
    if not (servers := agent_of(chat).resources(chat.caller, chat.thread.id)["mcp"]):
        return chat.say("No MCP servers. Add one with `dwcli mcp add`, or start the agent with --mcp-config FILE.")
    for server in servers:
        facts = f"{server['name']} ({server['transport']}): {server['state']}, {counted(len(server['tools']), 'tool')}"
        chat.say(one_line(facts, 200), "bold")
        if server["tools"]:
            chat.say("  " + ", ".join(map(one_line, server["tools"])))
        if server["error"]:
            chat.say("  " + one_line(server["error"], 500), "yellow")
    return None
