"""Binary data in a tool's result."""

import base64

import pytest

from deep_worker.tools.mcp.tool import to_output
from tests.pictures import picture_bytes


def test_an_image_that_the_structured_content_repeats_is_given_once():
    block = {"type": "image", "data": base64.b64encode(picture_bytes(9, 9)).decode(), "mimeType": "image/png"}
    output = to_output({"content": [block], "structuredContent": {"content": [block], "page": 3}}, "s")
    assert len(output.images) == 1 and block["data"] not in output.text and '"page": 3' in output.text


@pytest.mark.parametrize(
    ("kind", "data", "shown"),
    [
        ("text/plain", "café".encode(), "café"),
        ("text/csv; charset=latin-1", b"caf\xe9", "café"),
        ("application/ld+json", b"{}", "{}"),
        (None, b"plain", "plain"),
        (None, b"\0\1", "left out"),
        ("application/zip", b"PK", "left out"),
    ],
)
def test_a_blob_is_shown_if_it_is_text(kind, data, shown):
    resource = {"uri": "file:///a", "mimeType": kind, "blob": base64.b64encode(data).decode()}
    assert shown in to_output({"content": [{"type": "resource", "resource": resource}]}, "s").text
