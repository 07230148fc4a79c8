"""Which files a snapshot covers, and whose a change is."""

import os

import pytest

from deep_worker.snapshots import git as snapshots_git
from deep_worker.snapshots import scan, undo, versions
from deep_worker.store.room import size_of
from tests.snapshots.desk import Desk, contents, git, make_repository, rows, tree


def test_ignored_files_are_left_out_but_tracked_ones_and_a_file_tools_are_not(desk):
    for name in ("build/out", "build/tracked", "build/edited", "a.log", "global.bak", "local.tmp"):
        desk.write(name, "old\n")
    desk.write(".gitignore", "\ufeffbuild/\r\n*.log\r\n")
    (desk.home / ".config/git").mkdir(parents=True)
    (desk.home / ".config/git/ignore").write_text("*.bak\n")
    git(desk.root, "init", "-q")
    git(desk.root, "add", "-f", "build/tracked")
    desk.write(".git/info/exclude", "*.tmp\n")
    desk.run("true")
    with desk.step(file="build/edited"):
        desk.write("build/edited", "tool\n")
    desk.run("for f in build/* *.log *.bak *.tmp; do echo new >> $f; done; mkdir __pycache__; touch __pycache__/x")
    assert desk.changed() == {"build/tracked": "modified", "build/edited": "modified"}
    desk.undo()
    assert [desk.read(f"build/{name}") for name in ("tracked", "edited", "out")] == ["old\n", "old\n", "old\nnew\n"]


def test_a_file_that_is_no_longer_ignored_is_not_taken_for_new(desk):
    desk.write(".gitignore", "data/\n")
    desk.write("data/deep/precious", "mine\n")
    desk.run("rm .gitignore")
    desk.run("echo more >> data/deep/precious")
    assert desk.changed() == {".gitignore": "deleted", "data/deep/precious": "modified"}
    desk.undo()
    assert desk.read("data/deep/precious") == "mine\n"


def test_an_ignored_file_that_was_moved_into_view_is_not_deleted_unasked(desk):
    desk.write(".gitignore", "*.log\n")
    desk.write("only.log", "the only copy\n")
    desk.run("mv only.log kept.txt")
    assert [each["unsure"] for each in desk.undo()["conflicts"]] == [True] and desk.read("kept.txt")


def test_a_workspace_that_its_repository_ignores_is_covered(tmp_path):
    (tmp_path / "repo/scratch").mkdir(parents=True)
    (tmp_path / "repo/.gitignore").write_text("scratch/\n")
    make_repository(tmp_path / "repo")
    desk = Desk(tmp_path, tmp_path / "repo/scratch")
    desk.run("touch made")
    assert desk.changed() == {"made": "added"} and b"b/scratch/made" in desk.patch()
    desk.recorder.close()


def test_files_in_a_nested_repository_and_under_two_names_are_covered(desk):
    desk.write("vendor/lib.c", "old\n")
    desk.write("one", "old\n")
    make_repository(desk.root / "vendor")
    os.link(desk.root / "one", desk.root / "vendor/two")
    desk.run("echo new > vendor/lib.c; echo new > one")
    assert desk.changed().keys() == {"vendor/lib.c", "one", "vendor/two"}


def test_no_program_that_the_repository_names_is_run(desk, tmp_path):
    desk.write(".gitattributes", "* filter=x diff=x\n")
    desk.write("a", "1\n2\n3\n4\n5\n")
    make_repository(desk.root)
    for key in ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.x.textconv", "diff.external"):
        git(desk.root, "config", key, f"touch {tmp_path}/ran")
    desk.run("sed -i s/1/one/ a")
    desk.write("a", desk.read("a").replace("5", "five"))
    assert b"+one" in desk.patch() and desk.undo()["applied"]
    assert desk.read("a") == "1\n2\n3\n4\nfive\n" and not (tmp_path / "ran").exists()


def test_an_undo_never_writes_through_a_link(desk, tmp_path):
    desk.write("folder/file", "old\n")
    desk.run("rm folder/file")
    (outside := tmp_path / "outside").mkdir()
    (desk.root / "folder").rmdir()
    (desk.root / "folder").symlink_to(outside)
    assert desk.undo()["conflicts"][0]["reason"] == "folder is no longer a folder" and not tree(outside)


def test_a_file_over_the_limit_is_named_and_never_guessed(desk, monkeypatch):
    monkeypatch.setattr(versions, "MAX_FILE_BYTES", 10)
    desk.write("large", "x" * 11)
    desk.run("echo y > large; touch small")
    assert [each["path"] for each in desk.undo()["conflicts"]] == ["large"]
    assert desk.undo(keep=["large"])["applied"] and tree(desk.root).keys() == {"large"}
    assert desk.changed() == {"large": "modified"}


@pytest.mark.parametrize("cause", ["too many files", "no git", "the home folder"])
def test_where_commands_cannot_be_covered_that_is_said_once_and_file_tools_still_are(desk, monkeypatch, cause):
    if cause == "too many files":
        monkeypatch.setattr(scan, "MAX_FILES", 1)
    elif cause == "no git":
        monkeypatch.setattr(snapshots_git, "FOLDERS", ["/absent"])
    else:
        desk.home = desk.root
    desk.write("a", "old")
    desk.write("b", "old")
    desk.run("echo new > a")
    assert desk.warning
    desk.run("true")
    assert not desk.warning
    with desk.step(file="b"):
        desk.write("b", "new\n")
    assert b"-old\n\\ No newline at end of file\n+new\n" in desk.patch()
    assert "steps 1 to 2 are missing" in desk.undo()["warnings"][0] and desk.read("b") == "old"


def test_the_store_grows_with_what_changed(desk):
    for number in range(200):
        desk.write(f"src/{number}", os.urandom(5000))
    desk.run("true")
    before = size_of(desk.agent.snapshots / "objects")
    saved = len(contents(desk.agent.snapshots))
    for number in range(10):
        desk.run(f"echo more >> src/{number}")
    assert before > 1_000_000 and len(contents(desk.agent.snapshots)) - saved < 10 * 5200


def test_an_edit_or_a_command_takes_two_commits_and_saves_only_the_new_content(desk, monkeypatch):
    for number in range(40):
        desk.write(str(number), f"old {number}\n")
    desk.run("true")
    statements, others = [], []
    desk.recorder.store.db.set_trace_callback(statements.append)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", others.append)
        patch.setattr(snapshots_git, "command", lambda *arguments: others.append(arguments))
        with desk.step(file="0"):
            desk.write("0", "new\n")
        desk.run("echo newer > 1")
    assert (statements.count("COMMIT"), others) == (4, [])
    assert rows(desk.agent.snapshots, "SELECT count(*) FROM blobs") == [(2,)]
    assert b"-old 0\n+new\n" in desk.patch() and desk.undo()["applied"] and desk.read("0") == "old 0\n"


def test_a_file_tool_saves_again_what_was_erased_as_the_copy_of_a_secret(desk):
    desk.write(".env", "A=hush")
    desk.run("true")
    desk.write("copy", "A=hush")
    desk.run("true")
    desk.restart()
    with desk.step(file="copy"):
        desk.write("copy", "other")
    assert desk.undo()["applied"] and desk.read("copy") == "A=hush"


@pytest.fixture(params=["the same agent", "another agent"])
def other(request, desk, tmp_path):
    other = desk if request.param == "the same agent" else Desk(tmp_path, agent="b")
    yield other
    if other is not desk:
        other.recorder.close()


def test_an_edit_by_another_thread_during_a_command_is_not_the_commands(desk, other):
    with desk.step():
        desk.write("mine", "x")
        with other.step("u", file="sub/theirs"):
            desk.write("sub/theirs", "x")
    assert desk.changed() == {"mine": "added"} and other.changed("u") == {"sub/theirs": "added"}
    assert desk.undo()["applied"] and tree(desk.root).keys() == {"sub", "sub/theirs"}


def test_what_changes_while_two_threads_run_commands_is_not_undone_unasked(desk, other):
    with desk.step(), other.step("u"):
        desk.write("whose", "x")
    desk.run("touch mine")
    [conflict] = desk.undo()["conflicts"]
    assert conflict == {"path": "whose", "reason": "thread u was at work there at the same time", "unsure": True}
    assert desk.undo(unsure="keep")["applied"] and tree(desk.root).keys() == {"whose"}
    assert other.undo(thread="u", unsure="undo")["applied"] and not tree(desk.root)


def test_an_undo_during_another_threads_command_is_not_that_commands(desk, other):
    desk.run("touch mine")
    with other.step("u"):
        desk.undo()
    assert not other.changed("u")


def test_a_call_that_a_crash_cut_off_is_recorded_with_a_doubt(desk):
    tag = desk.open()
    desk.write("half", "x")
    desk.restart()
    desk.run("touch other", thread="u")
    desk.recorder.finish(tag)
    assert "half" not in desk.changed("u") and "crash" in desk.undo()["conflicts"][0]["reason"]


def test_an_unrecorded_turn_does_not_pass_its_undo_to_the_one_before(desk, monkeypatch):
    desk.run("touch first")
    monkeypatch.setattr(snapshots_git, "FOLDERS", ["/absent"])
    desk.run("touch second")
    report = undo.undo(desk.recorder, undo.Request("t", "key"), None, [0, 1])
    assert not report["applied"] and "step 2 are missing" in report["warnings"][0] and len(tree(desk.root)) == 2
