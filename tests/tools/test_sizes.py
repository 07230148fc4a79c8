import json

import pytest

from deep_worker.agent.tools.ask_user import ask_user_tool
from deep_worker.config.settings import Settings
from deep_worker.tools.base import ToolError
from deep_worker.tools.builtin import WORKSPACE_TOOLS
from deep_worker.tools.jobs import job_tools

TOOLS = {tool.name: tool for tool in [*WORKSPACE_TOOLS, *job_tools(None), ask_user_tool(None)]}
BYTES = {"read_file": 380, "write_file": 290, "edit_file": 560, "execute": 560, "grep": 520, "glob": 270, "ls": 220}
BYTES |= {"ask_user": 300, "write_todos": 360}


@pytest.mark.parametrize("name", BYTES)
def test_a_core_tool_stays_small(name):
    spec = TOOLS[name].spec
    sent = {"name": name, "description": spec.description, "parameters": spec.schema}
    assert len(json.dumps(sent, separators=(",", ":"))) <= BYTES[name]


def test_a_bound_that_is_not_advertised_is_still_checked():
    assert "maxLength" not in json.dumps(TOOLS["grep"].spec.schema)
    with pytest.raises(ToolError, match="at most 5000"):
        TOOLS["grep"].parse({"pattern": "x" * 5001})


def test_execute_states_the_time_out_in_force():
    assert "after 90 s" in job_tools(None, Settings({"command_timeout": 90}))[0].spec.description
