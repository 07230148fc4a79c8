import random

from deep_worker.safety import path_rules
from deep_worker.safety.paths import Workspace


def test_the_shortcut_for_paths_without_a_rules_words_changes_no_answer(tmp_path, monkeypatch):
    rng, workspace = random.Random(4), Workspace(tmp_path, tmp_path / "state", user_home=tmp_path)
    (tmp_path / "link").symlink_to("keys")
    names = ["keys", "KEYS", "\u212aeys", "keyſ", "link", ".env", "a.pem", "a b", "[a]", "*", "é"]
    globs = [*names, "**", "**", "*.pem", "k?ys", r"\*", r"\keys", "*é*", ".", "..", "~"]
    paths = [f"{workspace.root}/{'/'.join(rng.choices(names, k=rng.randint(1, 3)))}" for _ in range(60)]
    patterns = ["/".join(rng.choices(globs, k=rng.randint(1, 3))) for _ in range(150)]

    def answers():
        matchers = [path_rules._matcher(one, workspace, limiting) for one in patterns for limiting in (True, False)]
        return [matches(path) for matches in matchers for path in paths]

    quick = answers()
    monkeypatch.setattr(path_rules, "_clue", lambda globs: "")
    assert quick == answers()
    assert 500 < sum(quick) < len(quick) / 2
