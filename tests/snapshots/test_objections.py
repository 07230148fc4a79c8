"""A save during a quick command is told from its work, where the command's words or the editor's files show it."""

import os
import shutil
import subprocess

import pytest

from deep_worker.snapshots import evidence
from tests.snapshots.desk import GIT_ENV
from tests.snapshots.test_random_changes import either_way  # noqa: F401


@pytest.fixture(autouse=True)
def files(desk, monkeypatch):
    monkeypatch.setattr(evidence, "MOMENT_NS", 10**12)  # every call is quick, on however slow a machine
    for name in ("a.txt", "b.txt", "sub/c.txt", "real/d.txt", "main.py", ".hidden"):
        desk.write(name, "old\n")
    for link, target in {"link": "b.txt", "sub/up.md": "../b.txt", "way": "real"}.items():
        (desk.root / link).symlink_to(target)


def doubts(desk, command, meanwhile=lambda: None):
    tag = desk.open(words=command)
    subprocess.run(["bash", "-c", command], cwd=desk.root, env=GIT_ENV, check=True, stdout=subprocess.DEVNULL)
    meanwhile()
    changes = desk.recorder.finish(tag)
    return {os.path.relpath(os.fsdecode(change.path), desk.root): change.doubt for change in changes}


def unsure(found):
    return {name: doubt for name, doubt in found.items() if doubt}


@pytest.mark.parametrize(
    "command",
    [
        "grep -rn old . | sort | head -n 3 > found; sed -n 1,5p main.py",
        "cat main.py | tr a-z A-Z | tee -a ledger 2>/dev/null",
        "cp main.py copy.py && sed -i.bak s/old/new/ a.txt",
        "mkdir -p x/y && mv sub x/y/ && rm -f *.txt",
        "cat > 'new [1].txt' <<E\n$HOME\nE",
        "echo new > link; rm way/*.txt",
        "cd sub && echo new >> up.md && touch {e,f}.txt",
        "cd sub; chmod +x *.md",
        "ln a.txt hard; echo new > hard",
    ],
)
def test_a_save_is_unsure_if_the_command_cannot_write_that_file(desk, command):
    found = doubts(desk, command, lambda: desk.write("main.py", "mine\n"))
    assert len(found) > 1 and unsure(found) == {"main.py": evidence.OUT_OF_REACH}
    assert desk.undo(unsure="keep")["applied"] and desk.read("main.py") == "mine\n"


@pytest.mark.parametrize(
    "command",
    [
        "awk '{print > \"out\"}' a.txt",
        "sort -o out a.txt",
        "uniq a.txt out",
        "sed -n 'w out' a.txt",
        "sed -i 's/old/new/w out' a.txt",
        "cp -tsub a.txt",
        "cp -b /dev/null b.txt",
        "cp sub/c.txt .",
        "ln -s /absent/out",
        "find . -name a.txt -delete",
        "find . -name a.txt -exec rm {} +",
        "echo a.txt | xargs rm",
        'for f in *.txt; do echo >> "$f"; done',
        "touch {x,{y,z}}; rm [^b].txt",
        "echo 'touch out' > cat; . ./cat",
        "echo 'touch out' > cat; chmod +x cat; ./cat",
        "git diff --no-index --output=out a.txt b.txt",
        "touch -- -out",
        "touch out $'/absent/\\0' $'\\0'/* || true",
    ],
)
def test_what_a_command_writes_without_plainly_naming_it_stays_sure(desk, command):
    assert (found := doubts(desk, command)) and not unsure(found)


def test_one_of_a_threads_calls_is_enough_to_explain_a_change(desk):
    reader = desk.open(words="grep -r old .")
    doubts(desk, "sort -o out a.txt")
    desk.recorder.finish(reader)
    assert desk.undo()["applied"] and not (desk.root / "out").exists()


WRITER = 'bash -c \'awk "{print 1 > \\"a.txt\\"}" b.txt\''  # it could write anything


@pytest.mark.skipif(not shutil.which("vim"), reason="Vim is not installed")
@pytest.mark.parametrize("name", ["main.py", ".hidden"])
@pytest.mark.parametrize("settings", ["noswapfile writebackup backupskip=", "updatecount=200 nowritebackup"])
def test_a_save_in_vim_is_unsure_unless_the_command_ran_vim(desk, name, settings):
    vim = f"vim -u NONE -i NONE -Nes --cmd 'set {settings}' -c 'set {settings}' -c 'normal Amine' -c wq {name}"
    found = doubts(desk, WRITER, lambda: subprocess.run(vim, shell=True, cwd=desk.root, env=GIT_ENV, check=True))
    assert found == {"a.txt": "", name: evidence.BY_EDITOR}
    assert doubts(desk, vim) == {name: ""}


@pytest.mark.parametrize("companion", [".#main.py", "main.py___jb_tmp___", ".main.py.kate-swp"])
def test_other_editors_are_known_by_their_companions(desk, companion):
    def save():
        desk.write(companion, "")
        desk.write("main.py", "mine\n")
        (desk.root / companion).unlink()

    assert doubts(desk, WRITER, save) == {"a.txt": "", "main.py": evidence.BY_EDITOR}


@pytest.mark.usefixtures("either_way")
def test_an_open_editor_counts_only_while_it_works_and_its_swap_file_is_no_change(desk):
    desk.write(".a.txt.swp", "idle")
    found = doubts(desk, f"sleep 0.03; {WRITER}", lambda: [desk.write(name, "x") for name in ("b.txt", ".b.txt.swp")])
    assert found["a.txt"] != evidence.BY_EDITOR and found.keys() == {"a.txt", "b.txt"}
    assert found["b.txt"] == evidence.BY_EDITOR
    assert doubts(desk, "rm .*.swp; echo new > a.txt") == {"a.txt": ""}
