"""The `history_memory` tool: an agent searches its own threads."""

from __future__ import annotations

from pydantic import Field

from deep_worker.errors import DeepWorkerError
from deep_worker.search.index import HISTORY_TOOL
from deep_worker.search.semantic import Search
from deep_worker.store.writer import Store
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.typed import Arguments, TypedTool

_HITS = 8
_SNIPPET_CHARS = 800


class HistoryArguments(Arguments):
    query: str = Field(description='A few distinctive words, a short description, or an "exact phrase".')


def history_tool(store: Store) -> Tool:
    async def run(arguments: HistoryArguments, context: CallContext) -> Output:
        try:
            search = Search(arguments.query, audience=store)
            hits = await search.of(store, context.settings.semantic_model, _HITS * 3, _SNIPPET_CHARS, context.thread_id)
        except DeepWorkerError as error:
            raise ToolError(str(error)) from None
        if not hits:
            return Output("\n\n".join([*search.notes, "Nothing in your history matches. Try other words."]))
        # Forks and repeated commands hold the same text many times.
        blocks: dict[str, str] = {}
        for hit in hits:
            where = "this thread" if hit.thread_id == context.thread_id else hit.title
            heading = f"[thread {hit.thread_id} ({where}), step {hit.step}, {hit.role}, {hit.time}]"
            blocks.setdefault(hit.snippet, f"{heading}\n{hit.snippet}")
        notes = search.notes
        if not hits[0].all_words:
            near = ", or are near in meaning" if any(hit.by_meaning for hit in hits) else ""
            notes.append(f"No message has all of the words. These have some{near}.")
        return Output("\n\n".join([*notes, *list(blocks.values())[:_HITS]]))

    description = (
        "Search your earlier conversations, and the parts of this one that were summarised away. "
        "Returns the best matching passages of messages, tool calls and results."
    )
    return TypedTool(HISTORY_TOOL, description, HistoryArguments, run, read_only=True)
