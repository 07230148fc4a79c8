// The list of threads, and the search through them. The filters live in the address, so Back returns to them.

import { ApiError, get, post, withQuery } from "./api.js";
import { h, patch } from "./dom.js";
import { counted } from "./format.js";
import { icon } from "./icons.js";
import {
  agentTag, empty, heading, noThreads, statusWord, threadLink, threadRow, time, titleOf, warnings,
} from "./parts.js";
import { refresh, state } from "./state.js";
import { message, plain } from "./text.js";

const PAGE = 50;
const MORE = 200;
const MAX_HITS = 1000; // the daemon's limit
const TYPING_MS = 250;
const STATUSES = ["running", "waiting", "paused", "failed", "interrupted", "completed"];
const ROLES = { user: "Message", assistant: "Reply", tool: "Tool result" };

export function threads(query) {
  const filter = { q: query.get("q") ?? "", agent: query.get("agent") ?? "", status: query.get("status") ?? "" };
  let limit = PAGE;
  let typing, searched;
  let round = 0; // Enter starts another

  function change(name, value) {
    if (!node.isConnected) return;
    filter[name] = value;
    limit = PAGE;
    history.replaceState(history.state, "", withQuery("#/threads", filter));
    refresh();
  }
  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(() => change("q", box.value.trim()), TYPING_MS);
  }
  function onkeydown(event) {
    if (event.key !== "Enter" || event.isComposing) return;
    clearTimeout(typing);
    round++;
    change("q", box.value.trim());
  }
  function select(name, all, values, word) {
    const option = (value, label) => h("option", { key: value, value, selected: value === filter[name] }, label);
    const props = { key: name, "aria-label": all, onchange: (event) => change(name, event.target.value) };
    return h("select", props, option("", all), values.map((value) => option(value, word(value))));
  }
  const label = "Search messages, replies and tool results";
  const named = { placeholder: label, "aria-label": label };
  const box = h("input", { type: "search", id: "search", value: filter.q, oninput, onkeydown, ...named });
  const [selects, results] = [h(".tools"), h(".flow")];
  const bar = h(".filters", h("label.search", icon("search"), box), selects);
  const node = h(".page", heading("Threads", "Every conversation, of running and stopped agents."), bar, results);

  async function load() {
    const { q: text, agent, status } = filter;
    if (!text) return get("/internal/threads", { agent, status, limit });
    // A search is dear, so a refresh does not repeat it.
    const key = JSON.stringify([text, agent, limit, round]);
    if (searched?.key !== key) searched = { key, text, limit, ...(await search(text, agent, limit)) };
    return searched;
  }

  function draw(found) {
    patch(
      selects,
      select("agent", "All agents", state.agents.map((agent) => agent.name), String),
      !found.hits && select("status", "Any status", STATUSES, statusWord),
    );
    const showMore = () => ((limit += MORE), refresh());
    patch(results, warnings(found.problems), found.hits ? hitList(found, showMore) : threadList(found, showMore));
  }
  return { title: "Threads", node, load, draw };
}

/** It asks for one more hit than is shown, to learn whether there are more. */
async function search(text, agent, limit) {
  try {
    return await post("/internal/search", { text, agent: agent || null, limit: Math.min(limit + 1, MAX_HITS) });
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 400)) throw error;
    return { hits: [], refused: true, problems: [error.message] };
  }
}

function threadList({ threads, total }, showMore) {
  return [
    h(".card.list", total ? threads.map(threadRow) : noThreads()),
    total > threads.length && h("button.centred", { onclick: showMore }, `Show more (${total - threads.length} left)`),
  ];
}

function hitList({ text, limit, hits: found, notes, refused }, showMore) {
  if (refused) return null;
  const hits = found.slice(0, limit);
  const [hasMore, isCut] = [found.length > limit, hits.length === MAX_HITS];
  const words = text.match(/[\p{L}\p{N}]+/gu) ?? []; // so nothing in the pattern needs escaping
  const pattern = new RegExp(`(${words.join("|") || "$^"})`, "iu");
  const marked = (snippet) => plain(snippet).split(pattern).map((part, place) => (place % 2 ? h("mark", part) : part));
  const how = (hit) => !hit.all_words && (hit.by_meaning ? "Similar in meaning" : "Some of the words");
  const row = (hit) =>
    h(
      "a.row.hit",
      { href: threadLink(hit.agent, hit.thread_id, { step: hit.step, q: text }) },
      h("span.stack.muted.small", h("span", `${ROLES[hit.role]}, step ${hit.step}`), how(hit)),
      h("span.snippet", marked(hit.snippet)),
      h("span.muted.small", time(hit.time)),
    );
  const title = (hit) => h("h2.clip", hit.is_fork && h("span.fork-tag", icon("fork"), "Fork"), titleOf(hit));
  const card = (own) => h(".card.list", h("header", title(own[0]), agentTag(own[0].agent)), own.map(row));
  // Each batch has cards of its own, so that further hits appear below, and not in cards that were passed.
  const batchOf = (place) => Math.floor((place - PAGE) / MORE);
  const byThread = [...Map.groupBy(hits, (hit, place) => `${batchOf(place)} ${hit.thread_id}`).values()];
  const amount = `${hasMore || isCut ? "The best " : ""}${counted(hits.length, "result")}. `;
  const none = empty("search", "Nothing found", "Only whole words match. `config*` finds words that start so.");
  return [
    h("p.muted.small", { role: "status" }, amount, message(notes.join(" "))),
    h(".flow.hits", hits.length ? byThread.map(card) : h(".card", none)),
    hasMore && h("button.centred", { onclick: showMore }, "Show more results"),
    isCut && h("p.warning", "There may be more. Add a word, or choose an agent."),
  ];
}
