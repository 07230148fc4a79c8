"""The `documents.generateLatex` tool renders blocks as LaTeX, and saves the result through `write_file`."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from deep_worker.safety.policy import Action, decide
from deep_worker.tools.base import CallContext, Output, Preview, Tool, ToolError
from deep_worker.tools.files.write import WRITE_FILE, WriteArguments
from deep_worker.tools.services.latex import Document, render
from deep_worker.tools.typed import TypedTool

NAME = "documents.generateLatex"


def _as_write(document: Document, source: str) -> WriteArguments:
    if not document.output_path.lower().endswith(".tex"):
        raise ToolError("output_path must end in .tex.")
    return WriteArguments(file_path=document.output_path, content=source)


async def _action(document: Document, context: CallContext) -> Action:
    """Treat the call as a write of that file, unless a rule that names this tool is stricter."""
    write = await WRITE_FILE.action(_as_write(document, ""), context)
    both = write, replace(write, tool=NAME, asks="")
    return max(both, key=lambda action: ("allow", "ask", "deny").index(decide(action, context.settings).verdict))


async def _preview(document: Document, context: CallContext) -> Preview:
    source, _ = await asyncio.to_thread(render, document)
    return await WRITE_FILE.preview(_as_write(document, source), context)


async def _run(document: Document, context: CallContext) -> Output:
    source, lacking = await asyncio.to_thread(render, document)
    output = await WRITE_FILE.run(_as_write(document, source), context)
    output.text += " It is not compiled; pdflatex makes the PDF."
    if lacking:
        some = " ".join(sorted(lacking)[:20])
        output.text += f" Characters that pdflatex lacks ({len(lacking)}) appear as [U+XXXX]: {some}"
    return output


def tools(key: str | None, base_url: str | None) -> list[Tool]:
    description = "Write a .tex file from blocks. All text is literal, except an equation's, which is LaTeX math."
    return [TypedTool(NAME, description, Document, _run, _action, _preview, priority=10)]
