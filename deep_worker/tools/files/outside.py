"""Reads outside the workspace, which need the user's approval or a rule that names the path."""

from __future__ import annotations

import os
from dataclasses import replace

from pydantic import PrivateAttr

from deep_worker.pacing import paced
from deep_worker.safety.path_rules import File
from deep_worker.safety.policy import Action
from deep_worker.tools.base import CallContext, Preview, ToolError
from deep_worker.tools.files.likely import did_you_mean
from deep_worker.tools.files.versions import digest
from deep_worker.tools.typed import Arguments


class Reading(Arguments):
    """The arguments of a tool that reads one path.

    They remember the real path that was judged, and only that is opened, so a link that changes later opens nothing.
    """

    _judged: str = PrivateAttr("")

    async def judged(self, action: Action, context: CallContext, folders: bool = False) -> Action:
        """Add the need for approval to the action, if its subject is outside the workspace."""
        self._judged = real = context.workspace.outside(given := action.subject)
        if not real:
            return action
        # Nobody should be asked about a path that the model made up.
        if advice := await paced(
            lambda: not os.path.exists(real) and did_you_mean(given, context, folders), context.owner
        ):
            raise ToolError(f"No such file or folder: {given[:500]}, which is outside the workspace. {advice}")
        asks, file = f"it reads {real}, outside the workspace", File(context.workspace, real)
        return replace(action, parts=[replace(action, asks=asks, file=file, escapes=True, rule_kind="path")])

    async def preview(self, context: CallContext) -> Preview:
        return Preview(basis=self._judged and digest(os.fsencode(self._judged)))

    def permitted(self, context: CallContext) -> CallContext:
        """Return the context in which the call runs, once it has been permitted."""
        return replace(context, workspace=context.workspace.also_reading(self._judged)) if self._judged else context
