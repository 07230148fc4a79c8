"""Putting an approval or a question to the editor. Cancelling either call withdraws the request."""

from __future__ import annotations

from contextlib import suppress

import acp
from acp import RequestError, schema
from pydantic import ValidationError

from deep_worker.cli.output import one_line
from deep_worker.client.routes import VerdictBody
from deep_worker.config.settings import PLAN_TOOL
from deep_worker.log.events import Approval
from dwcli.acp import calls
from dwcli.plain.render import describe_approval

_VERDICTS: dict[str, VerdictBody] = {
    "once": {"approve": True},
    "always": {"approve": True, "always": True},
    "similar": {"approve": True, "similar": True},
    "deny": {"approve": False},
}


async def permission(
    editor: acp.Client, session_id: str, approval: Approval, call_id: str, folder: str
) -> VerdictBody | None:
    """Return the user's verdict, or None if the editor gave none of those on offer."""
    yes, no = ("Carry out this plan", "Keep planning") if approval["tool"] == PLAN_TOOL else ("Allow once", "Deny")
    options = [schema.PermissionOption(option_id="once", name=yes, kind="allow_once")]
    for id, rules in (("always", approval["always"]), ("similar", approval["similar"])):
        if rules:
            name = one_line(f"Always allow {', '.join(rules)}", 300)
            options.append(schema.PermissionOption(option_id=id, name=name, kind="allow_always"))
    options.append(schema.PermissionOption(option_id="deny", name=no, kind="reject_once"))
    fields = calls.describe({"name": approval["tool"], "arguments": approval["arguments"]}, folder)
    call = schema.ToolCallUpdate(tool_call_id=call_id, content=calls.to_approve(approval, folder), **fields)
    with suppress(RequestError, ValidationError):
        chosen = (await editor.request_permission(session_id=session_id, tool_call=call, options=options)).outcome
        if isinstance(chosen, schema.AllowedOutcome) and any(chosen.option_id == each.option_id for each in options):
            return _VERDICTS[chosen.option_id]
    return None


async def form(editor: acp.Client, session_id: str, question: Approval) -> VerdictBody | None:
    """Return the user's answer or refusal, or None if the form was dismissed or could not be shown."""
    field = schema.ElicitationStringPropertySchema(type="string", title="Your answer")
    wanted = schema.ElicitationSchema(type="object", properties={"answer": field}, required=["answer"])
    mode = schema.ElicitationFormSessionMode(session_id=session_id, requested_schema=wanted)
    with suppress(RequestError, ValidationError):
        given = await editor.create_elicitation(message=describe_approval(question), mode=mode)
        if isinstance(given, schema.AcceptElicitationResponse):
            answer = str((given.content or {}).get("answer", "")).strip()
            return {"answer": answer} if answer else None
        if given.action == "decline":
            return {"approve": False}
    return None
