"""The slash commands that only show something."""

from __future__ import annotations

from deep_worker.cli.output import counted, one_line
from deep_worker.cli.threads import agents_named
from deep_worker.client.transport import Json
from deep_worker.transcripts import replay
from deep_worker.transcripts.record import load
from dwcli.commands.agents import agents_command
from dwcli.commands.caps import caps_command
from dwcli.commands.usage import usage_command
from dwcli.interactive.slash.base import SlashContext, Usage, ask_daemon, started, subcommand, table, words
from dwcli.plain.render import describe_call

_RECENT_STEPS = 20


def agents(session: SlashContext, text: str) -> None:
    subcommand(session, "/agents", agents_command, [])


def caps(session: SlashContext, text: str) -> None:
    subcommand(session, "/caps", caps_command, [])


def usage(session: SlashContext, text: str) -> None:
    subcommand(session, "/usage", usage_command, words(text))


def steps(session: SlashContext, text: str) -> None:
    everything = text.lower() == "all"
    if text and not everything and not (text.isdecimal() and len(text) < 10 and int(text)):
        raise Usage
    started(session)
    thread = session.thread
    if not (found := replay.steps(load(agents_named(thread.client.home, thread.agent)[0], thread.id))):
        return session.say("No step has finished yet.")
    shown = found if everything else found[-int(text or _RECENT_STEPS) :]
    rows = [row for step in shown for row in _step_rows(step)]
    session.show(table(["STEP", "MODEL", "TOOL", "RESULT", "ACTION"], rows, "ACTION"))
    in_model = sum(step["duration_ms"] for step in found)
    in_tools = sum(action["result"]["duration_ms"] for step in found for action in step["actions"] if action["result"])
    totals = f"{counted(len(found), 'step')}: {_time(in_model)} in the model, {_time(in_tools)} in tools."
    return session.say(totals + " /steps all shows them all." * (len(shown) < len(found)), "dim")


def _step_rows(step: Json) -> list[list[object]]:
    lead = [step["step"], _time(step["duration_ms"])]
    rows: list[list[object]] = []
    for action in step["actions"]:
        result, arguments = action["result"], action["arguments"]
        outcome = [_time(result["duration_ms"]), result["status"]] if result else ["", "pending"]
        what = describe_call(action) if isinstance(arguments, dict) else f"{action['name']} {arguments}"
        rows.append([*(["", ""] if rows else lead), *outcome, what])
    return rows or [[*lead, "", "answer", step["answer"]]]


def _time(ms: int) -> str:
    return f"{ms} ms" if ms < 1000 else f"{ms / 1000:.1f} s"


def jobs(session: SlashContext, text: str) -> None:
    if not (found := _equipment(session)["jobs"]):
        return session.say("This thread has no background jobs. The agent starts one for a long command.")
    rows = [
        [job["id"], job["status"], "" if job["exit_code"] is None else job["exit_code"], job["command"]]
        for job in found
    ]
    session.show(table(["JOB", "STATUS", "EXIT", "COMMAND"], rows, "COMMAND"))
    return session.say(f"The latest one's output: {found[-1]['output_file']}", "dim")


def skills(session: SlashContext, text: str) -> None:
    equipment = _equipment(session)
    if rows := [[skill["name"], skill["description"]] for skill in equipment["skills"]]:
        session.show(table(["SKILL", "DESCRIPTION"], rows, "DESCRIPTION", wrap=True))
    else:
        session.say(f"No skills. Add one as {session.thread.client.home.root}/skills/NAME/SKILL.md, or with --skills.")
    for warning in equipment["warnings"]:
        session.say(f"Warning: {warning}", "yellow")


def mcp(session: SlashContext, text: str) -> None:
    if not (servers := _equipment(session)["mcp"]):
        return session.say("No MCP servers. Start the agent with --mcp-config FILE to add some.")
    for server in servers:
        facts = f"{server['name']} ({server['transport']}): {server['state']}, {counted(len(server['tools']), 'tool')}"
        session.say(one_line(facts, 200), "bold")
        if server["tools"]:
            session.say("  " + ", ".join(map(one_line, server["tools"])))
        if server["error"]:
            session.say("  " + one_line(server["error"], 500), "yellow")
    return None


def _equipment(session: SlashContext) -> Json:
    return ask_daemon(session, "equipment", flags=session.caller["flags"])
