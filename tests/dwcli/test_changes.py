"""Reviewing and taking back a thread's changes, from a shell and from the chat."""

import base64
import subprocess
from pathlib import Path

from dwcli.plain import changes
from tests.dwcli.test_slash import do, inputs, turn
from tests.fakes.model_server import Say
from tests.snapshots.desk import tree
from tests.terminal import CTRL_D
from tests.world import BIN


def shell(command):
    return Say(calls=[("execute", {"command": command})])


def test_a_patch_is_exact_in_a_pipe_and_harmless_on_a_terminal(world, model, terminal):
    (world.workspace / "a").write_bytes(b"one\r\n")
    (copy := world.root / "copy").mkdir()
    (copy / "a").write_bytes(b"one\r\n")
    odd = r"""printf '\033]0;title\007\377\r\n' > a; printf '\0' > bin; echo x > "$(printf 'n\033[2J\nm')" """
    model.queue(shell("echo b > b"), shell(odd), "Done.")
    done = world.cli("run", "-sp", "go")
    id = world.cli_json("list")[0]["thread_id"]
    assert done.stdout == "Done.\n" and f"Changed 4 files · dwcli diff {id} · dwcli undo {id}" in done.stderr
    assert r"n\x1b[2J\nm  +1 -0" in done.stderr and "Changed 4 files" in world.cli("wait", id).stderr

    patch = subprocess.run([BIN / "dwcli", "diff", id], env=world.env, capture_output=True, check=True).stdout
    subprocess.run(["git", "apply"], input=patch, cwd=copy, env=world.env, check=True)
    assert tree(copy) == tree(world.workspace)
    assert base64.b64decode(world.cli_json("diff", id)["patch_base64"]) == patch
    assert world.cli_json("diff", id, "--step", 1)["patch"].endswith("+b\n")
    stat = [line.split() for line in world.cli("diff", id, "--stat").stdout.splitlines()]
    assert ["added", "b", "+1", "-0", "step", "1"] in stat and stat[-1] == ["4", "files", "changed,", "+3", "-1"]

    screen = terminal("diff", id)
    assert screen.exit_code() == 0 and "The content is not text." in screen.text
    assert "\x1b[32m+\\x1b]0;title\\x07\\xff\\r\x1b[0m" in screen.raw and "\x1b[2J" not in screen.raw


def test_undo_names_conflicts_and_refuses_a_mistyped_keep(world, model):
    (sub := world.workspace / "sub").mkdir()
    model.queue(shell("echo 1 > sub/notes; echo 2 > b"), "Done.")
    id = world.cli_json("run", "-sp", "go")["thread_id"]
    (sub / "notes").write_text("mine\n")
    before = tree(world.workspace)
    for flags in ([], ["--dry-run"]):
        said = world.cli("undo", id, *flags, code=2).stderr
        assert "sub/notes: it would be deleted" in said and "Nothing was changed" in said and "--keep PATH" in said
    assert world.cli_json("undo", id, code=2)["conflicts"][0]["path"] == "sub/notes"
    assert "Did you mean 'notes'?" in world.cli("undo", id, "--keep", "sub/notes", cwd=sub, code=2).stderr
    world.cli("undo", id, "--keep", "", code=2)
    assert "Would undo" in world.cli("undo", id, "--dry-run", "--keep", "sub/", cwd=world.root).stdout
    assert tree(world.workspace) == before

    done = world.cli("undo", id, "--keep", "notes", cwd=sub)
    assert "deleted   b" in done.stdout and f"dwcli redo {id}" in done.stderr and "outside the workspace" in done.stderr
    assert (sub / "notes").read_text() == "mine\n" and not (world.workspace / "b").exists()
    assert world.cli("undo", id).stdout == "Nothing to undo.\n"
    world.cli("redo", id, "--keep", "c", code=2)
    assert "added     b" in world.cli("redo", id).stdout and tree(world.workspace) == before

    model.queue(shell("touch unseen"), "Done.")
    id = world.cli_json("run", "-sp", "--no-snapshots", "go")["thread_id"]
    assert "Snapshots are off" in world.cli("undo", id).stderr


def test_the_chat_undoes_and_rewinds(world, model, terminal):
    screen, file = terminal("-sp"), world.workspace / "a"
    model.queue(shell("echo one > a"))
    old = turn(world, screen, model, "first wish")
    model.queue(shell("echo two > a; touch b"))
    turn(world, screen, model, "second wish")
    screen.see("Changed 2 files · /diff · /undo")
    do(screen, "/diff --turn 2", "-one\n+two")
    do(screen, "/undo --kep", "Write it as: /undo")
    do(screen, "/undo", "reverted  a", "/redo takes")
    assert file.read_text() == "one\n"
    do(screen, "/redo", "Redid")
    assert "The user has" not in screen.text
    file.write_text("mine\n")
    do(screen, "/rewind", "Cannot rewind", "Nothing was changed")
    assert len(world.cli_json("list")) == 1 and (world.workspace / "b").exists()

    file.write_text("two\n")
    do(screen, "/rewind --keep b", "Rewound to step 2", f"/resume {old}", "❯ second wish")
    assert file.read_text() == "one\n"
    fork = turn(world, screen, model, ", but better")
    sent = "\n".join(inputs(model.requests[-1]))
    assert fork != old and sent.count("second wish") == 1 and sent.endswith("second wish, but better")
    assert "first wish" in sent and "as you left them: 'b'" in sent and "has undone" not in sent

    do(screen, "/rewind 0", "Rewound to its start", "❯ first wish")
    assert not file.exists()
    last = turn(world, screen, model, " again")
    assert "\n".join(inputs(model.requests[-1])).count("wish") == 1
    terminal().see(f"thread {last}")  # the main thread has moved along


def test_rewinding_twice_in_a_folder_of_its_own(world, model, terminal):
    screen = terminal("-sp", "--workspace-per-thread")
    for name in "ab":
        model.queue(shell(f"touch {name}"))
        turn(world, screen, model, f"make {name}")

    def files_after(line, offered):
        do(screen, line, "Rewound", f"❯ {offered}")
        model.queue(shell("pwd"))
        turn(world, screen, model, " again")
        folder = Path(model.requests[-1].last_text.split()[0])
        assert f"Your workspace is now {folder}." in "".join(inputs(model.requests[-1]))
        return folder

    first = files_after("/rewind", "make b")
    assert tree(first).keys() == {"a"}
    second = files_after("/rewind 0", "make a")
    assert first != second and not tree(second)


def test_new_leaves_the_main_thread_alone(world, model, terminal):
    main = turn(world, terminal(), model, "in the main one")
    screen = terminal("--new")
    assert turn(world, screen, model, "apart") != main and inputs(model.requests[-1]) == ["apart"]
    do(screen, "/rewind", "No file was changed.", "❯ apart")
    fork = turn(world, screen, model, " again")
    screen.press(CTRL_D)
    screen.see(f"dwcli resume {fork}")
    terminal().see(f"thread {main}")


def test_a_turns_list_is_capped():
    files = [{"path": f"f{n}", "status": "added", "added": 1, "removed": 0} for n in range(200)]
    lines = changes.turn_lines({"changes": files, "files_changed": 1500}, "/diff")
    assert len(lines) == 10 and lines[-1][0][0] == "  … and 1,492 more"
