// The first page: who needs you, who is working, and what it costs.

import { noAgents } from "./agents.js";
import { get } from "./api.js";
import { approvalList } from "./approvals.js";
import { chart } from "./chart.js";
import { h, patch } from "./dom.js";
import { cost, counted, relative } from "./format.js";
import { agentLink, avatar, badge, noThreads, section, threadLink, threadRow, tile, titleOf, warnings } from "./parts.js";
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
    patch(top, h("h1", "Overview"), warnings(recent.problems), tiles(usage, today, schedules));

    // Those on show stay, wherever a newer one comes in the daemon's order.
    const shown = (approval) => Number(first.some(({ id }) => id === approval.id));
    first = state.approvals.toSorted((a, b) => shown(b) - shown(a)).slice(0, CARDS);
    approvals.show(first);
    const unseen = state.inbox.count - first.length;
    patch(waitingHead, h("h2", "Needs you"), more("#/inbox", unseen > 0 ? `${unseen} more in the inbox` : "Inbox"));
    waiting.hidden = !first.length;

    const sorted = state.agents.toSorted((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
    const rows = sorted.map((agent) => agentRow(agent, active.threads, today));
    patch(
      right,
      section("Agents", more("#/agents", "Start or stop"), h(".card.list", rows.length ? rows : noAgents())),
      section("Spend", more("#/spend", "Details"), chart(usage, DAYS)),
    );

    const threads = recent.total ? recent.threads.map(threadRow) : noThreads();
    patch(lately, section("Recent threads", more("#/threads", "All threads"), h(".card.list", threads)));
  }
  return { title: "Overview", node: h(".page", top, h(".split", h(".half", waiting, lately), right)), load, draw };
}

function tiles(usage, today, schedules) {
  const { count, items } = state.inbox;
  const asking = [...new Set(items.filter((item) => item.kind !== "finished").map((item) => item.agent))];
  const working = state.agents.filter((agent) => agent.working > agent.parked).map((agent) => agent.name);
  const calling = { href: "#/inbox", "data-status": count ? "waiting" : null };
  return h(
    ".tiles",
    liveTile("Needs you", count, count ? asking.join(", ") : "Nothing to answer", calling),
    liveTile("Working", `${working.length} of ${state.agents.length}`, working.join(", ") || quiet(), {
      href: "#/threads?status=running",
    }),
    tile("Spent today", cost(...today), `${cost(usage.total)} in ${counted(DAYS, "day")}`, { href: "#/spend" }),
    liveTile("Next run", ...nextRun(schedules), { href: "#/schedules" }),
  );
}

/** A tile about the present, which only a daemon that answers can know. */
function liveTile(label, value, note, props) {
  return state.down ? tile(label, "Unknown", "The daemon does not answer") : tile(label, value, note, props);
}

function quiet() {
  const stuck = state.agents.filter((agent) => ["blocked", "parked"].includes(agent.state));
  return stuck.length ? `${stuck.map((agent) => agent.name).join(", ")} cannot work now` : "All is quiet";
}

function nextRun(schedules) {
  const due = schedules.filter((schedule) => schedule.next_run && !schedule.paused);
  const next = due.find((schedule) => schedule.active);
  if (next) return [relative(next.next_run), oneLine(next.task)];
  if (due.length) return ["None", `${counted(due.length, "schedule")} of a stopped agent`];
  const paused = schedules.filter((schedule) => schedule.paused).length;
  return ["None", paused ? `${counted(paused, "schedule")} paused` : "Nothing is scheduled"];
}

function agentRow(agent, active, today) {
  const own = active.filter((thread) => thread.agent === agent.name);
  const thread = own.find(({ status }) => status === "waiting") ?? own[0];
  const doing = thread && titleOf(thread) + (own.length > 1 ? ` and ${own.length - 1} more` : "");
  const resting = agent.problem?.split(". ")[0] ?? (agent.state === "stopped" ? "Not running" : "Ready for work");
  const atRest = ["parked", "stopped", "blocked"].includes(agent.state);
  const threads = own.length === 1 ? threadLink(agent.name, thread.thread_id) : agentLink(agent.name);
  return h(
    "a.row.agent-row",
    { key: agent.name, href: agent.state === "blocked" ? "#/agents" : threads }, // where the whole cause is
    avatar(agent.name),
    h(
      "span.stack",
      h("span.clip", h("strong", agent.name), h("span.muted.small.model", agent.model ?? "no model")),
      h("span.muted.small.clip", state.down ? "Out of reach" : atRest ? resting : (doing ?? resting)),
    ),
    badge(agent.state),
    h("span.number", { title: "Spent today" }, cost(...today.filter((row) => row.agent === agent.name))),
  );
}
