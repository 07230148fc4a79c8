"""deepagents with its own tools and its SQLite checkpointer, summarising off. Usage: TASK MODEL"""

import os
import sys
import uuid

from deepagents import HarnessProfile, create_deep_agent, register_harness_profile
from deepagents.backends import LocalShellBackend
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessageChunk
from langgraph.checkpoint.sqlite import SqliteSaver

register_harness_profile("anthropic", HarnessProfile(excluded_middleware=frozenset({"SummarizationMiddleware"})))
model = ChatAnthropic(model=sys.argv[2], base_url=os.environ["ANTHROPIC_BASE_URL"], max_tokens=32000)
with SqliteSaver.from_conn_string(os.path.expanduser("~/log.db")) as saver:
    agent = create_deep_agent(
        model, backend=LocalShellBackend(".", virtual_mode=False, inherit_env=True), checkpointer=saver
    )
    task = {"messages": [{"role": "user", "content": sys.argv[1]}]}
    config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 1_000_000}
    for message, _ in agent.stream(task, config, stream_mode="messages"):
        if isinstance(message, AIMessageChunk):
            print(message.text, end="", flush=True)
