// Dictating into a text box, and reading answers aloud.

import { ApiError, get, post } from "./api.js";
import { h, patch } from "./dom.js";
import { icon } from "./icons.js";
import { iconButton, openDialog } from "./parts.js";
import { message, plain } from "./text.js";

const RATE = 16_000; // samples a second, which is what speech models take
const READ_ALOUD = "deep-worker-read-aloud";
const MICROPHONE_FAULTS = {
  NotAllowedError: "The browser keeps the microphone from this page. Allow it beside the address, and try again.",
  NotFoundError: "The browser finds no microphone. Connect one, and try again.",
};

/**
 * One press starts a recording. The next puts its words into `box`, and sends nothing to the agent.
 * `payer()` gives the `agent`, and any `thread_id`, whose spend it is.
 */
export function dictationButton(box, payer) {
  let busy = false;
  let finish; // set while it records
  const button = iconButton(".quiet.dictate", "microphone", "Dictate", () => (finish ? finish(true) : run(dictate)));
  button.type = "button"; // it submits no form

  function show(state, label, ...content) {
    Object.assign(button, { title: label, ariaLabel: label }).dataset.state = state;
    patch(button, content);
  }

  async function run(work) {
    if (busy) return;
    busy = true;
    try {
      await work();
    } catch (error) {
      if (!(error instanceof ApiError || error instanceof DOMException)) throw error;
      openDialog("Dictation", h("p", message(MICROPHONE_FAULTS[error.name] ?? error.message)));
    } finally {
      busy = false;
      show("ready", "Dictate", icon("microphone"));
    }
  }

  async function dictate() {
    const { server, max_seconds: most } = await get("/internal/transcription");
    if (!server) return explainSetUp();
    const recording = await record(await navigator.mediaDevices.getUserMedia({ audio: true }), server, most);
    if (recording) await transcribe(await toWav(recording, most));
  }

  /** Returns nothing if Esc is pressed or the box leaves the page. The microphone is released either way. */
  async function record(stream, server, most) {
    const [started, ended] = [Date.now(), new AbortController()];
    const wanted = new Promise((resolve) => (finish = resolve));
    function tick() {
      const seconds = Math.floor((Date.now() - started) / 1000);
      const clock = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
      show("recording", `Stop, and transcribe at ${server}. Esc discards`, icon("stop"), clock);
      if (!button.isConnected || seconds >= most) finish(button.isConnected);
    }
    function discard(event) {
      if (event.key !== "Escape") return;
      event.preventDefault(); // a dialog around the box stays open
      finish(false);
    }
    const timer = setInterval(tick, 250);
    addEventListener("keydown", discard, { signal: ended.signal, capture: true });
    try {
      const recorder = new MediaRecorder(stream);
      const recorded = new Promise((resolve) => (recorder.ondataavailable = ({ data }) => resolve(data)));
      recorder.onstop = () => finish?.(true); // the microphone was unplugged
      recorder.start();
      tick();
      const keep = await wanted;
      recorder.stop();
      return keep && (await recorded);
    } finally {
      finish = null;
      clearInterval(timer);
      ended.abort();
      for (const track of stream.getTracks()) track.stop();
    }
  }

  async function transcribe(audio) {
    show("transcribing", "Transcribing", h("i.spinner"));
    try {
      insert(box, (await post("/internal/transcription", { audio, ...payer() })).text);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      const again = () => {
        dialog.close();
        run(() => transcribe(audio));
      };
      const dialog = openDialog(
        "The recording was not transcribed",
        h("p", message(error.message)),
        h(
          "footer",
          h("button", { onclick: () => dialog.close() }, "Discard"),
          h("button.primary", { autofocus: true, onclick: again }, "Try again"),
        ),
      );
    }
  }
  return button;
}

function explainSetUp() {
  const step = (words, command) => h("p.stack", h("span.muted", words), h("code", `dwcli config set ${command}`));
  openDialog(
    "Set up dictation",
    h("p", "Nothing is recorded until you name a transcription server. It can be OpenAI, or a local one like it."),
    step("Its address", "baseUrls.transcription https://api.openai.com/v1"),
    step("Its key, if it needs one", "apiKeys.transcription KEY"),
    step("Its model, unless that is whisper-1", "transcriptionModel MODEL"),
  );
}

/** The words go after the cursor or the selection, so nothing that was typed is lost. */
function insert(box, words) {
  const at = box.selectionEnd;
  const gap = (neighbour) => (neighbour?.trim() ? " " : "");
  box.setRangeText(gap(box.value[at - 1]) + words + gap(box.value[at]), at, at, "end");
  box.dispatchEvent(new Event("input", { bubbles: true }));
  box.focus();
}

/** Returns 16-bit mono WAV in base64. Each browser records in a format of its own, which local servers may not read. */
async function toWav(recording, mostSeconds) {
  const decoding = new OfflineAudioContext(1, 1, RATE).decodeAudioData(await recording.arrayBuffer());
  const sound = await decoding.catch(() => {
    throw new DOMException("The recording is too short. Press the button, speak, and then press it again.");
  });
  const samples = sound.getChannelData(0).subarray(0, mostSeconds * RATE);
  const pcm = Int16Array.from(samples, (sample) => Math.max(-1, Math.min(1, sample)) * 0x7fff);
  const [words, halves] = [Uint32Array, Uint16Array].map((type) => type.of.bind(type));
  const format = ["fmt ", words(16), halves(1, 1), words(RATE, RATE * 2), halves(2, 16)];
  const file = new Blob(["RIFF", words(36 + pcm.byteLength), "WAVE", ...format, "data", words(pcm.byteLength), pcm]);
  const reader = new FileReader();
  await new Promise((resolve) => Object.assign(reader, { onloadend: resolve }).readAsDataURL(file));
  return reader.result.slice(reader.result.indexOf(",") + 1);
}

const readsAloud = () => localStorage.getItem(READ_ALOUD) === "on";

/** A browser's other voices send the text to its maker. */
function localVoice() {
  const voices = window.speechSynthesis?.getVoices().filter((voice) => voice.localService) ?? [];
  const fit = ({ lang, default: isDefault }) =>
    4 * (lang.slice(0, 2) === navigator.language.slice(0, 2)) + 2 * isDefault + (lang === navigator.language);
  return voices.toSorted((a, b) => fit(b) - fit(a))[0];
}

/** The choice holds for this browser. Switching off also silences what is being read. */
export function readAloudSwitch() {
  localVoice(); // the browser loads its voices only once it is asked for them
  const button = iconButton(".quiet.read-aloud", "speaker", "Read answers aloud", ({ currentTarget }) => {
    const on = currentTarget.getAttribute("aria-checked") !== "true";
    if (on && !localVoice()) {
      const remedy = "Install one in the system's settings (on Linux, speech-dispatcher), and restart the browser.";
      return openDialog("Read answers aloud", h("p", `This browser has no voice that works on this device. ${remedy}`));
    }
    localStorage.setItem(READ_ALOUD, on ? "on" : "off");
    currentTarget.setAttribute("aria-checked", on);
    window.speechSynthesis?.cancel();
  });
  button.setAttribute("role", "switch");
  button.setAttribute("aria-checked", readsAloud());
  return button;
}

/** Read an answer if the switch is on. */
export function readAloud(text) {
  const voice = readsAloud() && localVoice();
  if (!voice) return;
  for (const line of spoken(text).split("\n").filter((line) => /[\p{L}\p{N}]/u.test(line))) {
    speechSynthesis.speak(Object.assign(new SpeechSynthesisUtterance(line.trim()), { voice, lang: voice.lang }));
  }
}

/** Without what is tedious to hear: blocks of code, the addresses of links, and Markdown's marks. */
function spoken(text) {
  return plain(text)
    .replace(/^ *(```|~~~)[^]*?(^ *\1|$(?![^]))/gm, "Code block.")
    .replace(/\]\(\S{1,2000}\)/g, "")
    .replace(/^[ #>+-]+ |[*`[\]]/gm, "")
    .replace(/[_|<>]/g, " ");
}
