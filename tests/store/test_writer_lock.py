"""The lock that makes a process an agent's only writer."""

import os
from contextlib import closing

import pytest

from deep_worker.config.paths import AgentDir
from deep_worker.errors import Conflict
from deep_worker.store.schema import open_for_writing


def test_a_child_that_is_just_starting_does_not_keep_it(tmp_path):
    agent = AgentDir(tmp_path / "agent")
    with closing(open_for_writing(agent)) as db:
        inherited = os.dup(db.lock)  # as a child has it between its fork and its exec
        with pytest.raises(Conflict):
            open_for_writing(agent)
    try:
        open_for_writing(agent).close()
    finally:
        os.close(inherited)
