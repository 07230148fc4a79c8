"""A Jupyter notebook's cells and outputs, as text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deep_worker.log.text import clean_text

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_HEAD = "[A notebook, shown as text. To change it, first read its JSON with raw=true.]"


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def notebook_text(data: bytes) -> str | None:
    """Return None if the notebook is damaged or of another format, so that it is read as it is."""
    try:
        return clean_text("\n".join([_HEAD, *_parts(json.loads(data)["cells"])]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _parts(cells: list[dict[str, Any]]) -> Iterator[str]:
    for number, cell in enumerate(cells, 1):
        yield f"[Cell {number} of {len(cells)}: {cell['cell_type']}]"
        yield _joined(cell["source"])
        for output in cell.get("outputs", ()):
            yield f"[Output of cell {number}]"
            yield _COLOUR.sub("", _output(output))


def _output(output: dict[str, Any]) -> str:
    if output["output_type"] == "stream":
        return _joined(output["text"])
    if output["output_type"] == "error":
        return "\n".join(output.get("traceback") or [f"{output['ename']}: {output['evalue']}"])
    data = output.get("data", {})
    shown = next((kind for kind in ("text/markdown", "text/plain", "text/html") if kind in data), None)
    others = [f"[{kind} is not shown]" for kind in data if not kind.startswith("text/")]
    return "\n".join([_joined(data[shown]), *others] if shown else others)


def _joined(text: str | list[str]) -> str:
    return "".join(text).removesuffix("\n")
