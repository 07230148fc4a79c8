"""Dictation and reading aloud: the relay through the real daemon, then Chromium with its fake microphone."""

import base64
import io
import re
import wave

import pytest
from playwright.sync_api import expect

from deep_worker.config.transcription import Server
from deep_worker.daemon.routes.voice import MAX_AUDIO_BYTES, MAX_SECONDS
from deep_worker.errors import DeepWorkerError
from deep_worker.models.speech_prices import charge
from tests.fakes.transcription import KEY, transcription_server
from tests.world import eventually

PATH = "/internal/transcription"
# A headless browser has no voices. This also keeps each microphone stream, to see that it is released.
STAND_INS = """
window.said = [];
window.voices = [{ name: "online", lang: "en-US", default: true, localService: false }];
window.SpeechSynthesisUtterance = class { constructor(text) { this.text = text; } };
speechSynthesis.getVoices = () => voices;
speechSynthesis.speak = ({ voice, text }) => said.push(`${voice.name}: ${text}`);
window.streams = [];
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (wanted) => (streams[streams.length] = await open(wanted));
"""


@pytest.fixture
def server():
    with transcription_server() as server:
        yield server


def silence(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(int(seconds * 16_000) * 2))
    return {"audio": base64.b64encode(file.getvalue()).decode(), "agent": "shop"}


def test_the_relay_and_what_it_says_of_each_fault(world, server):
    def refusal(body=None):
        with pytest.raises(DeepWorkerError) as error:
            world.client.post(PATH, body or silence(1))
        assert KEY[:12] not in str(error.value)
        return str(error.value)

    world.env |= {"TRANSCRIPTION_BASE_URL": server.url, "OPENAI_API_KEY": "sk-made-up-provider-key"}
    world.dw("shop")
    assert world.client.get(PATH)["server"] is None and "set baseUrls.transcription" in refusal()
    world.cli("config", "set", "baseurls.Transcription", f"{server.url}/audio/transcriptions/")
    assert "set apiKeys.transcription" in refusal() and server.logins == [None]
    world.cli("config", "set", "apiKeys.transcription", KEY + "x")
    assert "HTTP 401" in refusal()
    world.cli("config", "set", "transcriptionmodel", "large")
    world.cli("config", "set", "apiKeys.transcription", KEY)
    assert "`large` does not exist" in refusal() and "set transcriptionModel" in refusal()

    keys = {"apiKeys": {"transcription": KEY}}
    world.write_config(baseUrls={"transcription": server.url}, **keys)
    server.answers += [(200, {"text": f" Grüße,\n 世界 {KEY}\n"})]
    assert world.client.post(PATH, silence(MAX_SECONDS)) == {"text": "Grüße, 世界 [masked key]"}
    assert len(server.heard.pop()) == MAX_SECONDS * 16_000
    for answer, said in [
        ((200, {"text": " "}), "no words"),
        ((200, "<html>A login page</html>"), "Check the server"),
        ((200, {"error": "failed to read audio"}), "failed to read audio"),
        ((429, {"error": {"message": f"Slow down, {KEY}"}}), "Try again soon"),
    ]:
        server.answers.append(answer)
        assert said in refusal()

    asked = len(server.logins)
    assert "over 10 MB" in refusal(silence(MAX_AUDIO_BYTES / 32_000))
    assert all("WAV" in refusal({"audio": text, "agent": "shop"}) for text in ("", "é", "AAAA"))
    assert "Bad request" in refusal(silence(1) | {"url": server.url})
    assert len(server.logins) == asked
    server.shutdown()
    server.server_close()
    assert "gave no answer" in refusal()


def test_dictation_is_spend_and_stops_at_the_caps(world, server):
    def dictate(seconds, usage=None, **more):
        server.answers[:] = [(200, {"text": "Hello", "usage": usage})]
        return world.client.post(PATH, silence(seconds) | more)

    def spent():
        return {row["title"]: row["cost_usd"] for row in world.cli_json("usage")["threads"]}

    free = {"baseUrls": {"transcription": server.url}, "prices": {"fake-model": {"input": 0, "output": 0}}}
    world.write_config(**free, apiKeys={"transcription": KEY})
    world.dw("shop", "--budget", 1, "--daily-budget", 3)
    thread = world.cli_json("run", "--agent", "shop", "go")["thread_id"]
    with pytest.raises(DeepWorkerError, match="set transcriptionPrice"):
        dictate(1)
    assert "for a minute" in world.cli("config", "set", "transcriptionPrice", "cheap", code=2).stderr
    world.cli("config", "set", "transcriptionprice", "$30")
    server.answers[:] = [(503, "Loading")]
    with pytest.raises(DeepWorkerError, match="Loading"):
        world.client.post(PATH, silence(1))
    dictate(1, thread_id=thread)
    dictate(1, {"cost": 0.75}, thread_id=thread)
    with pytest.raises(DeepWorkerError, match=r"\$1.25 of its \$1.00 budget"):
        dictate(1, thread_id=thread)
    assert world.cli_json("run", "--thread", thread, "more", code=3)["code"] == "budget"

    class Fatal(list):
        def pop(self, index):
            world.kill_daemon()
            return 200, {}

    server.answers, answers = Fatal(), server.answers
    with pytest.raises(DeepWorkerError):
        dictate(1.5)
    server.answers = answers
    world.client.ensure_daemon()
    world.dw("shop", "--stop")
    dictate(1.5, {"type": "duration", "seconds": 2})
    assert spent() == {"go": 1.25, "Dictation": 0.75 + 1}
    with pytest.raises(DeepWorkerError, match=r"\$3.00 today"):
        dictate(1)
    assert len(server.heard) == 5
    world.cli("config", "set", "transcriptionPrice", "0")
    assert dictate(1)["text"] == "Hello" and sum(spent().values()) == 3


@pytest.mark.parametrize(
    ("host", "name", "usage", "cost"),
    [
        ("api.openai.com", "whisper-1", None, 0.006),
        ("api.openai.com", "whisper-1", {"seconds": -1, "cost": float("nan"), "input_tokens": "x"}, 0.006),
        ("api.openai.com", "gpt-4o-transcribe", None, 0.006),
        ("api.openai.com", "gpt-4o-transcribe", {"input_tokens": 1000, "output_tokens": 100}, 0.007),
        ("api.groq.com", "whisper-large-v3", [], 0.111 / 60),
        ("speech.example", "whisper-1", None, None),
    ],
)
def test_the_published_price_of_a_minute(host, name, usage, cost):
    server = Server(f"https://{host}/v1/audio/transcriptions", KEY, name, None)
    assert charge(server, 60, usage).cost_usd == pytest.approx(cost)


def test_dictating_a_task_and_hearing_its_answer(tab, world, model, server):
    world.dw("shop")
    model.queue("Ready.", "## Done\n\n- See **the** [report](https://x.example/a).\n\n```sh\nls\n```\nBye, `a_b`.")
    thread_id = world.client.post("/v1/agents/shop/messages", {"text": "Hello"})["thread_id"]
    world.until_status(thread_id, "completed")
    tab.context.add_init_script(STAND_INS)
    tab.context.grant_permissions(["microphone"])
    tab.expected.append("502")
    page = tab.sign_in(f"threads/shop/{thread_id}")
    microphone, box, dialog = page.locator(".dictate"), page.locator(".composer textarea"), page.get_by_role("dialog")

    microphone.click()
    expect(dialog).to_contain_text("dwcli config set baseUrls.transcription")
    assert page.evaluate("streams.length") == 0
    page.keyboard.press("Escape")

    world.write_config(baseUrls={"transcription": server.url}, apiKeys={"transcription": KEY})
    microphone.click()
    expect(microphone).to_have_attribute("data-state", "recording")
    page.keyboard.press("Escape")
    expect(microphone).to_have_attribute("data-state", "ready")
    assert not server.logins

    server.answers += [(503, "Loading"), (200, {"text": " count the <b>stock</b>"})]
    box.fill("Please")
    microphone.click()
    expect(microphone).to_contain_text(re.compile("0:(?!0[01])"))
    microphone.click()
    dialog.get_by_role("button", name="Try again").click()
    expect(box).to_have_value("Please count the <b>stock</b>")
    assert server.heard[0] == server.heard[1] and max(server.heard[0]) > 1000  # the fake microphone beeps
    assert len(model.requests) == 1
    assert [(row["thread_id"], row["calls"]) for row in world.cli_json("usage")["threads"]] == [(thread_id, 2)]

    switch = page.get_by_role("switch", name="Read answers aloud")
    switch.click()
    expect(dialog).to_contain_text("no voice that works on this device")
    page.keyboard.press("Escape")
    local = [{"name": lang, "lang": lang, "default": False, "localService": True} for lang in ("de-DE", "en-GB")]
    page.evaluate("local => voices.push(...local)", local)
    switch.click()
    expect(switch).to_be_checked()
    box.press("Enter")
    eventually(lambda: page.evaluate("said.length"))
    assert page.evaluate("said") == [
        f"en-GB: {line}" for line in ("Done", "See the report.", "Code block.", "Bye, a b.")
    ]

    microphone.click()
    expect(microphone).to_have_attribute("data-state", "recording")
    tab.go("spend")
    eventually(lambda: page.evaluate("streams.map(stream => stream.active)") == [False] * 3)
    assert len(server.heard) == 2
