// The first page: who needs you, who is working, and what it costs.

import { get } from "./api.js";
import { approvalList } from "./approvals.js";
import { chart } from "./chart.js";
import { h, patch } from "./dom.js";
import { cost, counted, relative } from "./format.js";
import {
  agentLink, avatar, badge, empty, noThreads, section, threadLink, threadRow, tile, titleOf, warnings,
} from "./parts.js";
import { state } from "./state.js";
import { oneLine } from "./text.js";

const DAYS = 14;
const CARDS = 2;
const ORDER = ["waiting", "blocked", "parked", "working", "idle", "stopped"];

const more = (href, label) => h("a.more", { href }, label);

export function overview() {
  const [top, waitingHead, lately, right] = [h(".flow"), h("header.section-head"), h(".lately"), h(".half")];
  const approvals = approvalList();
  const waiting = h("section", { hidden: true }, waitingHead, approvals.node);
  let first = [];

  const load = () =>
    Promise.all([
      get("/internal/threads", { parent: "none", status: "running,waiting" }),
      get("/internal/threads", { parent: "none", limit: 8 }),
      get("/internal/usage", { days: DAYS }),
      get("/internal/schedules"),
    ]);

  function draw([active, recent, usage, { schedules }]) {
    const today = usage.days.filter((row) => row.day === usage.today);
    const next = schedules.find((schedule) => schedule.next_run && schedule.active);
    patch(top, h("h1", "Overview"), warnings(recent.problems), tiles(usage, today, next));

    // Those on show stay, wherever a newer one comes in the daemon's order.
    const shown = (approval) => Number(first.some(({ id }) => id === approval.id));
    first = state.approvals.toSorted((a, b) => shown(b) - shown(a)).slice(0, CARDS);
    approvals.show(first);
    const unseen = state.approvals.length - first.length;
    patch(waitingHead, h("h2", "Needs you"), more("#/inbox", unseen ? `${unseen} more in the inbox` : "Inbox"));
    waiting.hidden = !first.length;

    const sorted = state.agents.toSorted((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
    const rows = sorted.map((agent) => agentRow(agent, active.threads, today));
    const none = empty("overview", "No agents yet", "Start one in a project's folder with `deep-worker NAME`.");
    patch(
      right,
      section("Agents", h("span.muted.small", "Spent today"), h(".card.list", rows.length ? rows : none)),
      section("Spend", more("#/spend", "Details"), chart(usage, DAYS)),
    );

    const threads = recent.total ? recent.threads.map(threadRow) : noThreads();
    patch(lately, section("Recent threads", more("#/threads", "All threads"), h(".card.list", threads)));
  }
  return { title: "Overview", node: h(".page", top, h(".split", h(".half", waiting, lately), right)), load, draw };
}

function tiles(usage, today, next) {
  const asking = [...new Set(state.approvals.map((approval) => approval.agent))];
  const working = state.agents.filter((agent) => agent.working > agent.parked).map((agent) => agent.name);
  const calling = { href: "#/inbox", "data-status": asking.length ? "waiting" : null };
  return h(
    ".tiles",
    tile("Needs you", state.approvals.length, asking.join(", ") || "Nothing to answer", calling),
    tile("Working", `${working.length} of ${state.agents.length}`, working.join(", ") || "All is quiet", {
      href: "#/threads?status=running",
    }),
    tile("Spent today", cost(...today), `${cost(usage.total)} in ${counted(DAYS, "day")}`, { href: "#/spend" }),
    tile("Next run", next ? relative(next.next_run) : "None", next ? oneLine(next.task) : "Nothing is scheduled", {
      href: "#/schedules",
    }),
  );
}

function agentRow(agent, active, today) {
  const own = active.filter((thread) => thread.agent === agent.name);
  const thread = own.find(({ status }) => status === "waiting") ?? own[0];
  const doing = thread && titleOf(thread) + (own.length > 1 ? ` and ${own.length - 1} more` : "");
  const resting = agent.problem ?? (agent.state === "stopped" ? "Not running" : "Ready for work");
  return h(
    "a.row.agent-row",
    { key: agent.name, href: own.length === 1 ? threadLink(agent.name, thread.thread_id) : agentLink(agent.name) },
    avatar(agent.name),
    h(
      "span.stack",
      h("span.clip", h("strong", agent.name), h("span.muted.small.model", agent.model ?? "no model")),
      h("span.muted.small.clip", agent.state === "parked" ? resting : (doing ?? resting)),
    ),
    badge(agent.state),
    h("span.number", cost(...today.filter((row) => row.agent === agent.name))),
  );
}
