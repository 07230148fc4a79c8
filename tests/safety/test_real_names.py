"""The quick ways to look at a path give the same answers as the thorough ones."""

import os
import random
from contextlib import suppress

from deep_worker.safety.path_rules import File
from deep_worker.safety.paths import Workspace, real_name


def test_real_name_agrees_with_realpath(tmp_path):
    top, choose = os.path.realpath(tmp_path), random.Random(20)
    os.makedirs(f"{top}/a/a")
    for folder in (top, f"{top}/a", f"{top}/a/a"):
        open(f"{folder}/file", "w").close()
        for name, target in {
            "up": "..",
            "far": f"{top}/a",
            "loop": "loop",
            "dangling": "none",
            "alias": "file",
        }.items():
            os.symlink(target, f"{folder}/{name}")
    names = ["a", "a", "a", "file", "up", "far", "loop", "dangling", "alias", "none", ".", "..", ""]
    paths = ["/".join([top, *choose.choices(names, k=choose.randrange(5))]) for _ in range(2000)]
    for path in [*paths, "/", "//", f"/{top}", "/none", "none", "", f"/proc/self/root{top}/a"]:
        assert real_name(path) == os.path.realpath(path), path


def test_a_secret_is_told_alike_with_and_without_blocking(tmp_path):
    workspace = Workspace(tmp_path, tmp_path / "state")
    workspace.state.mkdir()
    key = "-----BEGIN " + "PRIVATE KEY-----\nmade-up\n"
    for name, text in {"notes": key, "long": key + "x" * 9000, ".env": "", "plain": "x" * 9000, "empty": ""}.items():
        (tmp_path / name).write_text(text)
    os.mkfifo(tmp_path / "pipe.key")
    for name in ("notes", "long", ".env", "plain", "empty", "pipe.key", "missing.key", "."):
        file, expected = File(workspace, name), name in ("notes", "long", ".env")
        assert file.is_secret() == expected
        with suppress(BlockingIOError):
            assert file.is_secret(may_block=False) == expected
