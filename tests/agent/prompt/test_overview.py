import subprocess

import pytest

from deep_worker.agent.prompt.overview import MAX_NAMES, overview


@pytest.fixture
def repository(tmp_path):
    (root := tmp_path / "work").mkdir()

    def git(*arguments):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=root, env={"HOME": str(tmp_path)}, check=True)

    (root / "kept.txt").write_text("one")
    git("init", "-q", "-b", "topic")
    git("add", ".")
    git("commit", "-qm", "start")
    (root / "kept.txt").write_text("two")
    return root, git


def test_it_names_the_branch_and_the_uncommitted_files(repository):
    assert overview(repository[0], {}).splitlines()[1:] == ["Git branch: topic", "Uncommitted: M kept.txt"]


def test_it_runs_no_program_that_the_repository_names(repository):
    root, git = repository
    (root / ".git/info/attributes").write_text("* filter=odd\n")
    git("config", "core.fsmonitor", "touch ../ran; false")
    git("config", "filter.odd.clean", "touch ../ran; cat")
    assert "M kept.txt" in overview(root, {}) and not (root.parent / "ran").exists()


def test_a_small_folder_is_shown_with_its_files_and_an_odd_name_stays_on_its_line(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a\n# Orders").touch()
    assert overview(tmp_path, {}) == 'Files: "docs/a\\n# Orders"'


def test_a_large_folder_is_cut(tmp_path):
    for number in range(MAX_NAMES + 1):
        (tmp_path / f"{number:02}").touch()
    assert overview(tmp_path, {}).endswith(f"{MAX_NAMES - 1}, and more")
    (tmp_path / "src").mkdir()
    assert overview(tmp_path, {}).startswith("Files: src/, 00, ")
