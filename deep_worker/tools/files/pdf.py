"""The text of a PDF, page by page."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from deep_worker.log.text import clean_text
from deep_worker.pacing import give_way
from deep_worker.tools.base import ToolError
from deep_worker.tools.limits import Deadline, OutOfTime

MAX_PDF_BYTES = 50_000_000

# pypdf logs each flaw that it works around, and real files have many.
logging.getLogger("pypdf").setLevel(logging.CRITICAL)


def is_pdf(start: bytes, path: Path) -> bool:
    return start.startswith(b"%PDF-") or (path.suffix.lower() == ".pdf" and b"%PDF-" in start[:1024])


def pdf_text(file: BinaryIO, shown: str, offset: int, wanted: int, deadline: Deadline) -> str:
    """Return the text from the first page on, until more than `wanted` characters follow the line `offset`."""
    if file.seek(0, io.SEEK_END) > MAX_PDF_BYTES:
        raise ToolError(f"{shown} is a PDF of over {MAX_PDF_BYTES:,} bytes. Use execute with pdftotext.")
    file.seek(0)
    lines: list[str] = []
    has_text = False
    for label, text in _pages(file, shown, deadline):
        has_text = has_text or bool(text)
        for line in [f"[{label}]", *text.splitlines()] if text else [f"[{label} has no text. It may be a scan.]"]:
            lines.append(line)
            wanted -= len(line) + 1 if len(lines) >= offset else 0
        if has_text and wanted < 0:
            break
    if not has_text:
        raise ToolError(
            f"{shown} is a PDF with no text, probably a scan. "
            "Turn its pages into images with execute, as with pdftoppm -png, and read those."
        )
    return "\n".join(lines)


def _pages(file: BinaryIO, shown: str, deadline: Deadline) -> Iterator[tuple[str, str]]:
    import pypdf

    class Reader(pypdf.PdfReader):
        def get_object(self, *args: Any, **options: Any) -> Any:
            give_way()  # merely counting the pages parses every one of them
            return super().get_object(*args, **options)

    try:
        pages = Reader(file).pages
        for number, page in enumerate(pages, 1):
            deadline.check()
            text = page.extract_text(visitor_operand_before=lambda *_: deadline.check())
            yield f"Page {number} of {len(pages)}", clean_text(text).strip()
    except OutOfTime:
        raise ToolError(f"Getting the text of {shown} took too long. Use execute with pdftotext.") from None
    except pypdf.errors.FileNotDecryptedError:
        raise ToolError(f"{shown} is an encrypted PDF. Ask the user for a copy without a password.") from None
    except Exception as error:  # a damaged file makes pypdf raise errors of many kinds
        raise ToolError(f"{shown} is a PDF that cannot be read ({error!s:.200}). Try execute with pdftotext.") from None
