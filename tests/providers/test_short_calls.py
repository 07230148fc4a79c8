"""A tool says whether its arguments stream as they are written. Its name does not decide that."""

import json
from dataclasses import replace

from deep_worker.log.entries import Toolset
from deep_worker.providers.anthropic import _tool
from deep_worker.tools.files.read import READ_FILE


def test_the_property_decides_and_outlasts_the_store():
    tools = replace(READ_FILE, name="peek"), replace(READ_FILE, short_calls=False)
    stored = json.loads(json.dumps(Toolset([tool.spec for tool in tools]).data()))
    assert ["eager_input_streaming" in _tool(spec) for spec in Toolset.parse(stored).tools] == [False, True]
