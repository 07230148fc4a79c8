import shutil
import tempfile
from pathlib import Path

import pytest

from tests.execution.podman import Podman


@pytest.fixture(scope="session")
def podman():
    made = Podman(Path(tempfile.mkdtemp(prefix="podman")))  # Podman refuses a long path
    try:
        if problem := made.problem():
            pytest.skip(f"no container engine runs here: {problem}")
        yield made
    finally:
        if shutil.which("podman"):
            made.run("rm", "--all", "--force", "--time=0")
            made.run("system", "migrate")  # ends the process that holds a rootless Podman's namespace
        shutil.rmtree(made.folder, ignore_errors=True)
