"""The tools that every agent has. Their order is part of the cached prompt."""

from deep_worker.tools.base import Tool
from deep_worker.tools.execute import EXECUTE
from deep_worker.tools.files.read import READ_FILE
from deep_worker.tools.files.search_tools import GLOB, GREP, LS
from deep_worker.tools.files.write import APPEND_FILE, EDIT_FILE, WRITE_FILE
from deep_worker.tools.todos import WRITE_TODOS

WORKSPACE_TOOLS: list[Tool] = [LS, GLOB, GREP, READ_FILE, WRITE_FILE, EDIT_FILE, APPEND_FILE, EXECUTE, WRITE_TODOS]
