"""documents.generateLatex: write_file, with the text made from blocks."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Literal

from pydantic import ConfigDict

from deep_worker.safety.policy import Action, decide
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.files.write import WRITE_FILE, WriteArguments
from deep_worker.tools.typed import Arguments, TypedTool

NAME = "documents.generateLatex"


class _Part(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # years and table cells come as numbers


class Block(_Part):
    type: Literal[
        "section", "subsection", "text", "equation", "itemize", "enumerate", "table", "code", "figure_placeholder"
    ]
    text: str | None = None
    items: list[str] | None = None
    headers: list[str] | None = None
    rows: list[list[str | None]] | None = None
    caption: str | None = None
    label: str | None = None
    language: str | None = None


class Source(_Part):
    title: str
    key: str | None = None
    type: str | None = None
    author: str | None = None
    year: str | None = None
    journal: str | None = None
    booktitle: str | None = None
    publisher: str | None = None
    url: str | None = None


class Document(_Part):
    output_path: str
    content: list[Block]
    title: str | None = None
    author: str | None = None
    date: str | None = None
    document_class: str | None = None
    packages: list[str] | None = None
    bibliography: list[Source] | None = None


def _as_write(document: Document) -> tuple[WriteArguments, set[str]]:
    """The call of write_file, and the characters that the fonts lack."""
    from deep_worker.tools.services.latex import render

    source, lacking = render(document)
    return WriteArguments(file_path=_path(document), content=source), lacking


def _path(document: Document) -> str:
    if not document.output_path.lower().endswith(".tex"):
        raise ToolError("output_path must end in .tex.")
    return document.output_path


def _action(document: Document, context: CallContext) -> Action:
    """It is judged as a write of that file, unless a rule that names this tool is stricter."""
    write = WRITE_FILE.action(WriteArguments(file_path=_path(document), content=""), context)
    assert isinstance(write, Action)
    both = write, replace(write, tool=NAME, asks="")
    return max(both, key=lambda action: ("allow", "ask", "deny").index(decide(action, context.settings).verdict))


async def _preview(document: Document, context: CallContext) -> str:
    write, _ = await asyncio.to_thread(_as_write, document)
    return await WRITE_FILE.preview(write, context)


async def _run(document: Document, context: CallContext) -> Output:
    write, lacking = await asyncio.to_thread(_as_write, document)
    output = await WRITE_FILE.run(write, context)
    output.text += " It is not compiled; pdflatex makes the PDF."
    if lacking:
        some = " ".join(sorted(lacking)[:20])
        output.text += f" Characters that pdflatex lacks ({len(lacking)}) appear as [U+XXXX]: {some}"
    return output


def tools(key: str | None, base_url: str | None) -> list[Tool]:
    description = "Write a .tex file from blocks. All text is literal, except an equation's, which is LaTeX math."
    return [TypedTool(NAME, description, Document, _run, _action, _preview)]
