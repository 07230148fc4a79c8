from tests.fakes.model_server import Fail, Say
from tests.on_disk import on_disk

FILE_KEY, OTHER_KEY = "exa-made-up-0123456789", "sk-ant-other-agents-key"


def test_keys_are_withheld_from_commands_and_masked_everywhere(world, model):
    env_key = world.env["ANTHROPIC_API_KEY"]
    keys = (FILE_KEY, env_key, OTHER_KEY)
    world.write_config(apiKeys={"exa": FILE_KEY})
    world.dw("other", env={"ANTHROPIC_API_KEY": OTHER_KEY})
    world.dw("a", "-sp", env={"COPY": f"Bearer {FILE_KEY}", "PLAIN": "visible"})
    (world.workspace / ".env").write_text("\n".join(keys) + "\n")
    (world.workspace / "long").write_text(f"{FILE_KEY} " * 3000)
    commands = [("execute", {"command": command}) for command in ("env", "env | rev", "cat .env", "cat long")]
    edit = ("edit_file", {"file_path": ".env", "old_string": "exa", "new_string": "# note\nexa"})
    model.queue(Say(calls=[*commands, ("read_file", {"file_path": "long"}), edit]), "done")
    thread = world.cli_json("run", "--agent", "a", "look")["thread_id"]
    env, backwards, shown, *_ = [m["content"] for m in world.history(thread) if m["role"] == "tool"]
    assert "PLAIN=visible" in env and "API_KEY" not in env and "COPY" not in env
    assert not any(key[::-1] in backwards for key in keys)
    assert shown == "\n".join(["[masked key]"] * 3)
    assert not any(key[:12].encode() in request.raw for key in keys for request in model.requests)
    stored = [path for path in world.state.rglob("*") if path.is_file() and path.name != "config.json"]
    assert not [(path, key) for path in stored for key in keys if key[:12].encode() in on_disk(path)]

    # A key that the user types reaches the model, but no summary, log, error or export.
    model.queue(f"Noted {FILE_KEY}", Fail(403, f"Echoing {FILE_KEY}"), f"The user gave {FILE_KEY}")
    world.cli("run", "--thread", thread, f"Use {FILE_KEY}")
    assert FILE_KEY not in world.cli("run", "--thread", thread, "again", code=1).stderr
    world.cli("summarize", thread)
    world.dw("--shutdown")
    texts = [world.cli("export", thread, "--as", kind).stdout for kind in ("md", "html", "json")]
    texts += [(world.state / "a" / name).read_text() for name in (f"summaries/{thread}.md", "agent.log")]
    assert all("[masked key]" in text and FILE_KEY not in text for text in texts)


def test_a_placeholder_for_a_key_garbles_no_text_and_hides_no_variable(world, model):
    env = {"OPENAI_API_KEY": "lm-studio", "GROQ_API_KEY": "Anything", "TOOLS": "/opt/lm-studio/bin"}
    model.queue(Say(calls=[("execute", {"command": "echo Anything in $TOOLS"})]), lambda r: r.last_text)
    assert world.cli("run", "-sp", "go", env=env).stdout == "Anything in /opt/lm-studio/bin\n"


def test_a_named_key_reaches_commands_and_is_still_masked(world, model):
    model.queue(Say(calls=[("execute", {"command": "echo $ANTHROPIC_API_KEY | tee ../seen"})]), lambda r: r.last_text)
    assert world.cli("run", "-sp", "--pass-env", "ANTHROPIC_API_KEY", "go").stdout == "[masked key]\n"
    assert (world.root / "seen").read_text() == world.env["ANTHROPIC_API_KEY"] + "\n"


async def test_rewriting_a_file_cannot_put_the_mask_in_place_of_its_key(rig, world, model):
    content = f"KEY={world.env['ANTHROPIC_API_KEY']}\n"
    (world.workspace / ".env").write_text(content)
    model.queue(Say(calls=[("write_file", {"file_path": ".env", "content": "KEY=[masked key]\nMORE=1\n"})]))
    row = await rig.turn("add a line")
    assert "edit_file" in rig.history(row.id)[2]["content"] and (world.workspace / ".env").read_text() == content


async def test_a_long_line_is_never_cut_inside_a_key(rig, world, model):
    world.write_config(apiKeys={"exa": FILE_KEY})
    for shift in range(0, len(FILE_KEY), 5):
        (world.workspace / f"long{shift}").write_text("x" * shift + FILE_KEY * 3000)
    model.queue(Say(calls=[("read_file", {"file_path": path.name}) for path in world.workspace.iterdir()]), "done")
    shown = [text for _, text in rig.results((await rig.turn("look")).id)]
    assert len(shown) == 5 and all("[masked key]\n[The line goes on" in text for text in shown)
