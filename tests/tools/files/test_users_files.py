"""In real turns, no write loses what the model has not seen, or differs from what was approved."""

import io
import os
import re

import pytest

from tests.fakes.model_server import Say
from tests.inprocess import is_summary_request
from tests.world import eventually

GROESSE = "Größe: 5\n".encode("cp1252")
LONG = "".join(f"line {n} of a long file\n" for n in range(5000))


def read(name="a", **more):
    return "read_file", {"file_path": name, **more}


def write(content="new\n", name="a"):
    return "write_file", {"file_path": name, "content": content}


def edit(old, new, name="a"):
    return "edit_file", {"file_path": name, "old_string": old, "new_string": new}


def script(model, *steps):
    """A step is a call, a list of calls, a text, or something that the user does before the next step."""
    left = iter(steps)

    def respond(request):
        if is_summary_request(request):
            return "A summary."
        while callable(step := next(left, "Done.")):
            step()
        return step if isinstance(step, str) else Say(calls=step if isinstance(step, list) else [step], chunk=9999)

    model.respond = respond


@pytest.fixture
def file(world):
    (path := world.workspace / "a").write_text("one\ntwo\n")
    return path


@pytest.fixture
def play(rig, model):
    async def play(*steps, **flags):
        script(model, *steps)
        await rig.start(**{"skip_permissions": False} | flags)
        row = await rig.turn("go")
        assert row.status == "completed"
        return [text for _, text in rig.results(row.id)]

    return play


async def test_an_unread_file_is_replaced_only_after_a_read(file, play):
    refused, seen, done = await play(write(), read(), write())
    assert "have not read it" in refused and "two" in seen and done == "Replaced a."


async def test_a_read_in_the_same_step_does_not_count(file, play):
    assert "have not read it" in (await play([read(), write()]))[1]


async def test_an_edit_does_not_hide_the_users_change(file, play):
    said = await play(read(), lambda: file.write_text("one\ntwo\nmine\n"), edit("one", "1"), write())
    assert "has changed since" in said[2] and file.read_text() == "1\ntwo\nmine\n"


async def test_an_empty_file_and_the_threads_own_changes_are_known_but_not_a_commands(file, play):
    file.write_text("")
    command = ("execute", {"command": "echo more >> a"})
    said = await play([write("x"), write("y")], edit("y", "z"), write("w"), command, write(), skip_permissions=True)
    assert "has changed since" in said[-1] and file.read_text() == "wmore\n"


async def test_the_parts_of_a_long_file_must_add_up(file, play):
    file.write_text(LONG)
    said = await play(
        read(limit=1500), read(offset=3400), write(), read(offset=1501), read(offset=3000, limit=400), write()
    )
    assert "only part" in said[2] and "offset=1501" in said[2] and said[-1] == "Replaced a."


async def test_a_read_too_large_for_the_window_does_not_count(file, play):
    file.write_text(LONG[:40_000])
    assert "Nothing was written" in (await play(read(), write(), context_limit=12_000))[1]


async def test_a_sub_agent_must_read_for_itself(file, play):
    await play(read(), ("task", {"description": "Write it."}), write())
    assert file.read_text() == "one\ntwo\n"


async def test_a_document_replaces_no_unread_file(world, play):
    (world.workspace / "a.tex").write_text("mine")
    document = {"output_path": "a.tex", "title": "T", "content": [{"type": "text", "text": "x"}]}
    assert "have not read it" in (await play(("documents__generateLatex", document)))[0]


def test_what_was_read_outlasts_a_summary_a_crash_and_a_fork(world, model, file):
    (world.workspace / "b").write_text("unread")
    (world.workspace / "long").write_text(LONG)
    script(model, read(), *(read("long", offset=n * 100, limit=100) for n in range(16)))
    thread = world.cli_json("run", "--context-limit", 12_000, "go")["thread_id"]
    assert "1\tone" not in str(model.requests[-1].messages)
    fork = world.cli_json("fork", thread)["thread_id"]
    world.kill_daemon()
    for each in (thread, fork):
        file.write_text("one\ntwo\n")
        script(model, [write(), write(name="b")])
        world.cli("run", "--thread", each, "again")
        assert (file.read_text(), (world.workspace / "b").read_text()) == ("new\n", "unread")


@pytest.fixture
def guarded(world):
    (world.workspace / ".git").mkdir()
    (path := world.workspace / ".git/a").write_text("one\n")
    return path


def pending(world, other_than=None):
    return eventually(lambda: [ask for ask in world.client.get("/v1/approvals") if ask != other_than])[0]


def approve(world, ask):
    assert world.http("POST", f"/v1/approvals/{ask['id']}", {"approve": True})[0] == 200


@pytest.mark.parametrize("how", ["plain", "crash", "cut"])
def test_an_edit_is_asked_anew_if_the_file_changed(world, model, guarded, how):
    guarded.write_text(before := LONG if how == "cut" else "line\n")
    name, arguments = edit("line", "LINE", ".git/a")
    script(model, (name, arguments | {"replace_all": True}))
    thread = world.detach("go")
    first = pending(world)
    if how == "crash":
        world.kill_daemon()
        world.cli("wait", thread, code=3)
    guarded.write_text(before + "my line\n")
    approve(world, first)
    assert eventually(lambda: (now := world.thread(thread))["approval"] or now["status"] == "completed") is not True
    second = pending(world, first)
    assert "changed" in second["reason"] and guarded.read_text() == before + "my line\n"
    assert second["preview"] == first["preview"] if how == "cut" else "+my LINE" in second["preview"]
    approve(world, second)
    world.until_status(thread, "completed")
    assert guarded.read_text().endswith("my LINE\n")


def test_an_approval_to_create_a_file_replaces_none(world, model, guarded):
    guarded.unlink()
    script(model, write(name=".git/a"))
    thread = world.detach("go")
    ask = pending(world)
    guarded.write_text("mine")
    approve(world, ask)
    world.until_status(thread, "completed")
    assert guarded.read_text() == "mine"


async def test_another_encoding_is_named_and_never_damaged(file, play):
    file.write_bytes(GROESSE)
    seen, *refused, done = await play(read(), edit("5", "schön"), write("Gr\ufffd\ufffde: 6\n"), edit("5", "7"))
    assert "not UTF-8" in seen and all(re.search("not UTF-8.*iconv", text) for text in refused)
    assert "Edited" in done and file.read_bytes() == GROESSE.replace(b"5", b"7")


async def test_a_miss_shows_the_nearest_text(file, play):
    lines = ["say(“it’s here”)", "\tif ready:", "total = price * quantity"]
    file.write_text(LONG + "\n".join(lines))
    said = await play([edit(old, "x") for old in ['say("it\'s here")', "    if ready:", "total = cost * quantity"]])
    for number, (line, text) in enumerate(zip(lines, said, strict=True), 5001):
        assert text.endswith(f"line {number}:\n{line}")


async def test_hard_links_are_not_parted(world, file, play):
    os.link(file, world.workspace / "b")
    assert "hard links" in (await play(edit("one", "1")))[0] and file.samefile(world.workspace / "b")


def pdf(*pages, start=b""):
    count = len(pages)
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(count))
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {count}/Kids[{kids}]>>"]
    for n, text in enumerate(pages):
        stream = f"BT /F 12 Tf 9 9 Td ({text}) Tj ET" if text else ""
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Resources{font}/Contents {4 + 2 * n} 0 R>>")
        objects.append(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream")
    data, table = b"%PDF-1.4\n%" + start + b"\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        data += f"{number} 0 obj\n{body}\nendobj\n".encode()
    return data + f"{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(data)}\n%%EOF".encode()


async def test_a_pdf_gives_its_text(world, file, play):
    file.write_bytes(pdf("Hello", ""))
    (world.workspace / "b").write_bytes(pdf("Hello", "", start=b"\0"))
    text = "1\t[Page 1 of 2]\n2\tHello\n3\t[Page 2 of 2 has no text. It may be a scan.]"
    assert await play([read(), read("b")]) == [text, text]


async def test_a_pdf_that_gives_no_text_says_why(world, play):
    import pypdf

    writer, locked = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Hello"))), io.BytesIO()
    writer.encrypt("secret", algorithm="AES-128")
    writer.write(locked)
    files = {"probably a scan": pdf(""), "password": locked.getvalue(), "cannot be read": pdf("Hello")[:60]}
    for number, data in enumerate(files.values()):
        (world.workspace / str(number)).write_bytes(data)
    said = await play([read(str(number)) for number in range(3)])
    assert all(cause in text for cause, text in zip(files, said, strict=True)), said
