"""What the sandbox and containers protect, when a folder is closed or gone."""

import os
import tempfile
from pathlib import Path

import pytest

from deep_worker.errors import CapabilityError
from deep_worker.execution import protected
from deep_worker.safety.paths import Linked, Workspace


@pytest.fixture
def home():
    """Yield a folder, as a user whom permissions bind."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as made:
            yield Path(made).resolve()
    finally:
        os.seteuid(user)


@pytest.mark.parametrize(
    ("folder", "mode"), [(".", 0o300), (".github", 0o300), (".github", 0o600), (".git", 0), ("a", 0), ("b", 0)]
)
def test_closing_a_folder_does_not_uncover_what_is_in_it(home, folder, mode):
    root = home / "project"
    for name in (".github/workflows/ci.yml", ".git/config", "a/state/token", "b/values"):
        (root / name).parent.mkdir(parents=True)
        (root / name).touch()
    (root / ".env").symlink_to("b/values")
    workspace = Workspace(root, root / "a/state")

    def guarded():
        return {*protected.hidden_paths(workspace, {"HOME": str(home)}), *protected.fixed_paths(workspace)}

    assert {root / name for name in (".github/workflows", ".git/config", "a/state", "b/values")} <= guarded()
    (root / folder).chmod(mode)
    with pytest.raises(CapabilityError, match="chmod"):
        guarded()


def test_a_worktree_outlasts_its_folder_in_the_checkout(tmp_path):
    top, checkout = tmp_path / "top", tmp_path / "checkout"
    (top / "sub").mkdir(parents=True)
    checkout.mkdir()
    (checkout / ".env").touch()
    tree = Linked(top, checkout, checkout / "sub", *[checkout / ".git"] * 3)
    workspace = Workspace(top / "sub", tmp_path / "state", worktree=tree)
    assert checkout / ".env" in protected.hidden_paths(workspace, {"HOME": str(tmp_path / "home")})
