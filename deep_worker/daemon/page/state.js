// What every page knows, and how it is kept fresh: the daemon's stream says when to ask again.

import { ApiError, get } from "./api.js";
import { join, listen, live, tellOthers } from "./live.js";

const REST = 3; // times as long as the last refresh took, so that a busy daemon spends little on being watched
const LONGEST_REST_MS = 10_000;
const COLOURS = 8; // as many as base.css has

/** `down` says why the daemon cannot be reached, if it cannot. All the rest is then as it was last seen. */
export const state = { agents: [], approvals: [], inbox: { items: [], count: 0 }, down: "" };
let view, timer, running, again, loadedOnce;
let restUntil = 0;

/**
 * Until `signal` aborts, each refresh calls `draw` with the promise of a fresh `state`.
 * `redraw` is called when `state` changes in between, and is all that a hidden tab does.
 */
export function keepFresh(draw, redraw, signal) {
  view = { draw, redraw };
  function hear(message) {
    if (message.type === "count") {
      state.inbox.count = message.count;
      if (document.hidden) redraw();
    } else if (message.type === "down" && message.reason !== state.down) {
      state.down = message.reason;
      redraw();
    } else if (message.type === "open") {
      state.down = "";
      if (document.hidden) redraw();
      refresh();
    } else if (message.type === "changed" && (message.status || !document.hidden)) {
      refreshSoon();
    }
  }
  listen(hear, signal);
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  signal.addEventListener("abort", () => (view = null));
  state.down = "";
  join(signal);
  return refresh();
}

/** One refresh runs at a time, so an old answer never overwrites a newer one. */
export function refresh() {
  again = true;
  running ??= Promise.resolve().then(run);
  return running;
}

async function refreshSoon() {
  await running;
  clearTimeout(timer);
  if (restUntil > performance.now()) timer = setTimeout(refresh, restUntil - performance.now());
  else refresh();
}

async function run() {
  try {
    while (again && view) {
      again = false;
      clearTimeout(timer);
      const began = performance.now();
      if (!document.hidden) await view.draw(load());
      else if (live.leading || !loadedOnce) await countForHiddenTabs();
      restUntil = performance.now() + Math.min(REST * (performance.now() - began), LONGEST_REST_MS);
    }
  } finally {
    running = null;
  }
}

async function load() {
  [state.agents, state.approvals] = await Promise.all([get("/v1/agents"), get("/v1/approvals"), loadInbox()]);
}

async function loadInbox() {
  state.inbox = await get("/internal/inbox");
  loadedOnce = true;
  tellOthers({ type: "count", count: state.inbox.count });
}

async function countForHiddenTabs() {
  try {
    await loadInbox();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error; // the stream says whether the daemon is down
  }
  view?.redraw();
}

export const agentNamed = (name) => state.agents.find((agent) => agent.name === name);
export const isStopped = (agent) => agentNamed(agent)?.state === "stopped";

export function colourOf(name) {
  const place = state.agents.findIndex((agent) => agent.name === name);
  return place < 0 ? "var(--faint)" : `var(--series-${place % COLOURS})`;
}

/** A thread that is stored as running may be parked, or cut short by the end of its agent. Its agent knows which. */
export function statusOf({ agent, thread_id: id, status }) {
  const turn = status === "running" && agentNamed(agent)?.turns.find((each) => each.thread_id === id);
  return turn ? turn.state : status;
}
