// Following a thread's events, which come over the stream that all tabs share.

import { ApiError, path, post } from "./api.js";
import { isStanding, listen, live } from "./live.js";

const RETRY_MS = 1000;

/**
 * Call `take` with each batch of events, from the last `tail` entries on, until `signal` aborts.
 * Each break is a "reconnect" event, and the stream goes on after the last stored entry that it gave.
 */
export async function follow(agent, id, tail, signal, take) {
  let after = 0;
  function pass(events) {
    after = events.findLast((event) => event.seq)?.seq ?? after;
    take(events);
  }
  while (!signal.aborted) {
    if (!live.stream) {
      await until(({ type }) => type === "open", signal);
      continue;
    }
    const [key, began] = [crypto.randomUUID(), performance.now()];
    const wanted = { key, agent, thread_id: id, ...(after ? { after } : { tail }) };
    await navigator.locks.request(key, () => followOnce(wanted, signal, pass));
    if (signal.aborted) return;
    take([{ type: "reconnect" }]);
    await new Promise((wake) => setTimeout(wake, began + RETRY_MS - performance.now()));
  }
}

async function followOnce(wanted, signal, pass) {
  if (!live.stream || signal.aborted) return;
  const refused = new AbortController();
  const over = until((message) => {
    if (message.key !== wanted.key) return isStanding(message);
    if (message.type === "events") pass(message.events);
    return message.type === "ended";
  }, AbortSignal.any([signal, refused.signal]));
  try {
    if (!(await post(path`/internal/live/${live.stream}/follow`, wanted)).following) refused.abort();
  } catch (error) {
    refused.abort(); // the page's refresh tells the user what is wrong
    if (!(error instanceof ApiError)) throw error;
  }
  await over;
}

/** Give each message to `isLast` until it says so, or `signal` aborts. */
function until(isLast, signal) {
  const done = new AbortController();
  const either = AbortSignal.any([signal, done.signal]);
  listen((message) => isLast(message) && done.abort(), either);
  return new Promise((resolve) => either.addEventListener("abort", resolve));
}
