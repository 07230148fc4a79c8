// The morning's review: what waits for an answer, what is stuck, and what finished while nobody watched.

import { get, path, post } from "./api.js";
import { approvalList } from "./approvals.js";
import { fold, h, patch } from "./dom.js";
import { counted, moment } from "./format.js";
import { outcome } from "./outcome.js";
import { actions, avatar, badge, empty, formDialog, heading, threadLink, time, titleOf } from "./parts.js";
import { remedies } from "./remedies.js";
import { isStopped, refresh, state } from "./state.js";
import { exact, message, oneLine } from "./text.js";

const PAGE = 20; // as many of each kind as `state.inbox` has

const dismiss = (which) => post("/internal/inbox/dismiss", which).then(refresh);
const outcomeOf = (agent, id) => get(path`/internal/threads/${id}/outcome`, { agent });

export function inbox() {
  let limit = PAGE;
  function showMore() {
    limit += PAGE;
    refresh();
  }
  const approvals = approvalList();
  const moreApprovals = h("button.centred", { hidden: true, onclick: showMore });
  const nothing = empty("done", "Nothing needs you", "Approvals, questions and stuck work arrive here.");
  const quiet = h(".card", { hidden: true }, nothing);
  const stuck = itemList("Stuck", false, showMore);
  const finished = itemList("Finished while you were away", true, showMore);

  function draw(longer) {
    const { items, count, finished: done } = longer || state.inbox;
    const asks = items.filter((item) => item.approval).map((item) => item.approval);
    approvals.show(asks.slice(0, limit));
    moreApprovals.hidden = asks.length <= limit;
    patch(moreApprovals, `Show more (${asks.length - limit} left)`);
    quiet.hidden = count > 0;
    stuck.show(items.filter(({ kind }) => kind === "stuck" || kind === "agent"), count - asks.length);
    finished.show(items.filter(({ kind }) => kind === "finished"), done);
  }
  const head = heading("Inbox", "What needs you, and what finished while nobody watched.");
  return {
    title: "Inbox",
    node: h(".page.slim.inbox", head, approvals.node, moreApprovals, quiet, stuck.node, finished.node),
    load: () => limit > PAGE && get("/internal/inbox", { limit }),
    draw,
  };
}

/** A card is built anew only when its item changes, so a refresh leaves open what is being read. */
function itemList(title, finished, showMore) {
  const [head, list] = [h("header.section-head"), h(".approvals")];
  const more = h("button.centred", { onclick: showMore });
  const node = h("section", { hidden: true, "aria-label": title }, head, list, more);
  const opened = new Set(); // the keys of the items whose runs are on show
  let cards = new Map();

  function confirmAll(items, total) {
    const until = Math.max(...items.map((item) => item.time));
    const what = h("p.muted", "They leave the inbox. Their threads stay as they are, under Threads.");
    formDialog(`Dismiss all ${total}?`, "Dismiss all", what, () => dismiss({ finished, until }));
  }

  function show(items, total) {
    const versionOf = (item) => [item.key, item.time, item.runs, item.reason, isStopped(item.agent)].join();
    const fresh = new Map(items.map((item) => [versionOf(item), cards.get(versionOf(item)) ?? itemCard(item, opened)]));
    for (const [version, card] of cards) {
      if (fresh.has(version)) continue;
      if (card.contains(document.activeElement)) (card.nextSibling ?? node.closest("main")).focus({ preventScroll: true });
      card.remove();
    }
    cards = fresh;
    [...cards.values()].forEach((card, at) => {
      if (list.children[at] !== card) list.insertBefore(card, list.children[at] ?? null);
      patch(card.querySelector(".when"), items[at].kind !== "agent" && time(items[at].updated));
    });
    const all = total > 1 && h("button.quiet.acts", { onclick: () => confirmAll(items, total) }, "Dismiss all");
    patch(head, h("h2", title, " ", h("span.muted.total", total.toLocaleString("en"))), all);
    patch(more, `Show more (${total - items.length} left)`);
    more.hidden = total <= items.length;
    node.hidden = !items.length;
  }
  return { node, show };
}

function itemCard(item, opened) {
  const { agent, key, thread_id: id, runs, reason } = item;
  const act = actions();
  const [folder, details] = [h("span.folder"), h(".details")];
  function fill(turn) {
    if (turn.dir) folder.replaceChildren(" in ", ...exact(turn.dir));
    patch(details, outcome(turn));
  }
  if (id && item.code !== "damaged") outcomeOf(agent, id).then(fill, (error) => patch(act.problem, message(error.message)));

  const title = id ? titleOf(item) : `Agent ${agent}`;
  const href = id ? threadLink(agent, id) : /schedule/i.test(reason) ? "#/schedules" : "#/agents";
  const whose = id && h("span.muted.small", item.scheduled ? `A schedule of ${agent}` : agent, folder);
  const away = [runs > 1 ? `Dismiss ${runs} runs` : "Dismiss", () => dismiss({ agent, key, until: item.time })];
  return h(
    "article.item.card",
    { tabindex: -1, "aria-label": title },
    h("header", avatar(agent), h("span.stack", h("a.title", { href }, title), whose), badge(item.status)),
    reason && h("p.cause", message(reason)),
    details,
    runs > 1 && runList(item, opened),
    h("footer", h("span.muted.small.when"), buttons(act, [away, ...remedies(item)], item.kind !== "finished")),
    act.problem,
  );
}

/** The second click of a double click is dropped, since another card may have moved under it. */
function buttons(act, choices, withPrimary) {
  return choices.map(([label, work], at) => {
    const primary = withPrimary && at > 0 && at === choices.length - 1;
    return h(primary ? "button.primary.acts" : "button.acts", { onclick: ({ detail }) => detail > 1 || act(work) }, label);
  });
}

/** Every run that a schedule's card stands for, each with its own cause or outcome. */
function runList({ agent, key, runs, status }, opened) {
  const act = actions();
  const list = h(".runs");
  const more = h("button.centred", { hidden: true, onclick: () => load() }, "Show more runs");
  const load = () =>
    act(async () => {
      const found = await get(path`/internal/agents/${agent}/inbox/${key}`, { limit: list.children.length + PAGE });
      list.append(...found.runs.slice(list.children.length).map((run) => runRow({ ...run, agent })));
      more.hidden = list.children.length >= found.total;
    });
  const ended = status === "completed" ? "finished" : status === "interrupted" ? "were interrupted" : status;
  const node = fold(".note", `${counted(runs, "run")} ${ended}; the latest is above`, () => {
    load();
    return [list, more, act.problem];
  });
  node.ontoggle = () => (node.open ? opened.add(key) : opened.delete(key));
  node.open = opened.has(key);
  return node;
}

function runRow(run) {
  const summary = [moment(run.updated), run.reason && h("span.muted", ` · ${oneLine(run.reason)}`)];
  return fold(".run", summary, () => {
    const act = actions();
    const details = h(".details");
    act(async () => patch(details, outcome(await outcomeOf(run.agent, run.thread_id))));
    const open = h("a.more.when", { href: threadLink(run.agent, run.thread_id) }, "Open the thread");
    const footer = h("footer", open, buttons(act, remedies(run), false));
    return h(".item", run.reason && h("p.cause", message(run.reason)), details, footer, act.problem);
  });
}
