"""`dwcli mcp get`."""


def test_a_server_is_shown_without_its_values(world):
    world.cli("mcp", "add", "shop", "-e", "TOKEN=made-up-1", "--", "serve", "made-up-2")
    world.cli("mcp", "add", "-s", "project", "shop", "http://127.0.0.1:9/made-up-3", "-H", "X-Key: made-up-4")
    shown = world.cli("mcp", "get", "shop").stdout
    assert "env: TOKEN" in shown and "headers: X-Key" in shown and f"file: {world.workspace}/.mcp.json" in shown
    assert "made-up" not in shown + str(world.cli_json("mcp", "get", "shop"))
    assert "dwcli mcp list" in world.cli("mcp", "get", "shoe", code=1).stderr


def test_a_file_with_comments_is_never_rewritten(world):
    file, text = world.workspace / ".mcp.json", '{"mcpServers": {"a": {"url": "https://a.example/*"},}}'
    file.write_text(commented := f"// Ask before you change this.\n{text}", "utf-8-sig")
    for change in (["add", "--scope", "project", "b", "--", "true"], ["rm", "a"]):
        assert "with an editor" in world.cli("mcp", *change, code=2).stderr
    assert file.read_text("utf-8-sig") == commented
    file.write_text(text)
    world.cli("mcp", "rm", "a")
    assert "a.example" not in file.read_text()
