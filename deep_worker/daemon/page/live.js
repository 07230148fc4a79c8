// The daemon's live stream. A browser has six connections to a server for all its tabs, so they share one: the tab that
// holds a Web Lock reads the stream, and passes each message to the others over a BroadcastChannel.
//
// From the daemon come "open", "changed", "events" and "ended". The leading tab adds "closed", and "down" if it cannot
// connect again. Any tab may send "count", or "ask" to hear how the stream stands.

import { ApiError, UNREACHABLE, path, post, protocol, request } from "./api.js";

const RETRY_MS = 1000;
const ANSWER_MS = 3000; // a leader that takes longer has been frozen by the browser
const SILENCE_MS = 75_000; // the daemon says something every 30 seconds

/** `stream` is the id of the open stream, if there is one. */
export const live = { stream: null, leading: false };
const listeners = new Set();
let channel;

export function listen(listener, signal) {
  if (signal.aborted) return;
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
}

/** Whether a message says how the stream itself stands. */
export const isStanding = ({ type }) => ["open", "closed", "down"].includes(type);
export const tellOthers = (message) => channel?.postMessage(message);

function hear(message) {
  if (isStanding(message)) live.stream = message.stream ?? null;
  for (const listener of [...listeners]) {
    try {
      listener(message);
    } catch (error) {
      reportError(error); // a fault in this tab's page must not end the stream of all
    }
  }
}

/** Take part in the stream until `signal` aborts. */
export function join(signal) {
  const name = `deep-worker-live-${protocol}`; // a tab of an older version cannot lead those of a newer one
  const own = (channel = new BroadcastChannel(name));
  let turn, patience;

  function queue(steal) {
    turn?.abort();
    const mine = (turn = new AbortController());
    const until = AbortSignal.any([signal, mine.signal]);
    navigator.locks.request(name, steal ? { steal } : { signal: until }, () => lead(until)).catch((error) => {
      if (error.name !== "AbortError") throw error;
      if (until.aborted) return;
      queue(false); // another tab has taken over
      tellOthers({ type: "ask" });
    });
  }
  function ask() {
    clearTimeout(patience);
    if (document.hidden) return;
    if (live.leading) return hear({ type: "ask" });
    tellOthers({ type: "ask" });
    patience = setTimeout(() => live.leading || signal.aborted || queue(true), ANSWER_MS);
  }
  own.onmessage = ({ data }) => {
    if (isStanding(data)) clearTimeout(patience);
    // A leader that was frozen may speak once more before it learns that it leads no longer. The new one corrects it.
    if (isStanding(data) && live.leading) return hear({ type: "ask" });
    if (data.type !== "open" || data.stream !== live.stream) hear(data);
  };
  document.addEventListener("visibilitychange", ask, { signal });
  signal.addEventListener("abort", () => {
    own.close();
    channel = live.stream = null;
    live.leading = false;
  });
  queue(false);
  tellOthers({ type: "ask" });
  ask();
}

async function lead(signal) {
  let standing = { type: "closed" };
  let wake;
  function tell(message) {
    if (signal.aborted) return;
    if (isStanding(message)) standing = message;
    tellOthers(message);
    hear(message);
  }
  if (signal.aborted) return;
  live.leading = true;
  signal.addEventListener("abort", () => (live.leading = false));
  listen(({ type }) => type === "ask" && (tellOthers(standing), wake?.()), signal); // a hidden tab's timer is slow

  tell(standing);
  while (!signal.aborted) {
    const began = performance.now();
    const reason = await read(tell, signal);
    tell(standing.type === "open" ? { type: "closed" } : { type: "down", reason });
    await new Promise((done) => setTimeout((wake = done), began + RETRY_MS - performance.now()));
  }
}

/** Pass on the messages of one connection, and return why it ended. EventSource could not send the session. */
async function read(tell, signal) {
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), ANSWER_MS * 5);
  const followed = new Set();
  try {
    const response = await request("/internal/live", { signal: AbortSignal.any([signal, silence.signal]) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk; !(chunk = await reader.read()).done; ) {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), SILENCE_MS);
      const lines = chunk.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const line of lines.filter((line) => line.startsWith("data: "))) {
        const message = JSON.parse(line.slice(6));
        if (message.key && !followed.has(message.key)) unfollowLater(live.stream, message.key, followed);
        tell(message);
      }
    }
  } catch (error) {
    if (error instanceof ApiError) return error.message;
  } finally {
    clearTimeout(timer);
  }
  return UNREACHABLE;
}

/** A tab holds the lock `key` while it follows a thread, so the lock also comes free if the tab closes or crashes. */
async function unfollowLater(stream, key, followed) {
  followed.add(key);
  await navigator.locks.request(key, () => {});
  // If this fails, the stream has broken, which ends all that it follows.
  if (stream === live.stream) await post(path`/internal/live/${stream}/unfollow`, { key }).catch(() => {});
  followed.delete(key);
}
