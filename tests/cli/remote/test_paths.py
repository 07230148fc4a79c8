import pytest

from deep_worker.cli.remote import paths


@pytest.mark.parametrize(
    ("line", "noted"),
    [
        ("run --attach here go", True),
        ("run --attach=here go", True),
        ("a --system-prompt @here", True),
        ("a --system-prompt here", False),
        ("run --attach absent here", False),
        ("mcp add x -- x --hooks here", False),
    ],
)
def test_a_file_that_is_also_on_this_machine_is_named(tmp_path, monkeypatch, line, noted):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").touch()
    assert ["reads here on build" in note for note in paths.before("build", line.split())] == [True] * noted


@pytest.mark.parametrize(
    ("line", "to_terminal", "noted"),
    [
        ("export 1 --as md -o out", False, True),
        ("export 1 --as md --output=out", False, True),
        ("export 1 --as md -o -", True, False),
        ("export 1 --as PDF", True, True),
        ("export 1 --as pdf", False, False),
        ("export 1 --as wdagent", False, True),
        ("backup out", False, True),
        ("backup --help", False, False),
    ],
)
def test_what_is_left_on_the_server_is_said_to_be_there(line, to_terminal, noted):
    assert ["is on build" in note for note in paths.after("build", line.split(), to_terminal)] == [True] * noted
