// What the model calls have cost, by day, agent and thread.

import { get, withQuery } from "./api.js";
import { chart } from "./chart.js";
import { h, patch } from "./dom.js";
import { compact, cost, counted } from "./format.js";
import { agentTag, heading, section, threadLink, tile, titleOf, warnings } from "./parts.js";
import { refresh, state } from "./state.js";

const PERIODS = [7, 30, 90];
const PAGE = 20;
const FIGURES = ["Calls", "Tokens in", "Cached", "Tokens out", "Cost"];

const percent = (rate) => `${Math.round(rate * 100)}%`;

export function spend(query) {
  const days = PERIODS.find((period) => String(period) === query.get("days")) ?? 30;
  const agent = query.get("agent") ?? "";
  const link = (changes) => withQuery("#/spend", { days, agent, ...changes });
  const agents = h("select", { "aria-label": "Agent", onchange: () => (location.hash = link({ agent: agents.value })) });
  let limit = PAGE;
  const choice = (period) =>
    h("a", { href: link({ days: period }), "aria-current": period === days && "true" }, `${period} days`);
  const periods = h("nav.segments", { "aria-label": "Period" }, PERIODS.map(choice));
  const body = h(".flow");

  function draw(usage) {
    const { total } = usage;
    const unpriced = `${counted(total.unpriced_calls, "call")} had no price, so the amounts with a + are too low.`;
    const remedy = "Give one with: dwcli config set prices.MODEL INPUT,OUTPUT";
    const option = (name) => h("option", { key: name, value: name, selected: name === agent }, name || "All agents");
    const agentCell = (row) => h("a.facts", { href: link({ agent: row.agent }) }, agentTag(row.agent));
    const left = usage.thread_count - usage.threads.length;
    const showMore = () => ((limit += 5 * PAGE), refresh());
    patch(agents, ["", ...state.agents.map(({ name }) => name)].map(option));
    patch(
      body,
      warnings([...usage.problems, ...(total.unpriced_calls ? [`${unpriced} ${remedy}`] : [])]),
      h(
        ".tiles",
        tile(`Last ${days} days`, cost(total), counted(total.calls, "model call")),
        tile("Today", cost(...usage.days.filter((row) => row.day === usage.today)), "So far"),
        tile("Daily average", cost({ ...total, cost_usd: total.cost_usd / days }), `Over all ${days} days`),
        tile("Read from cache", percent(total.cache_hit_rate), `Of ${compact(total.input_tokens)} tokens in`),
      ),
      chart(usage, days),
      !agent && table("By agent", "Agent", usage.agents, agentCell),
      table("By thread, dearest first", "Thread", usage.threads, threadCell),
      left > 0 && h("button.centred", { onclick: showMore }, `Show more (${left} left)`),
    );
  }
  const node = h(".page", heading("Spend", "What the model calls have cost, in US dollars.", agents, periods), body);
  return { title: "Spend", node, load: () => get("/internal/usage", { days, agent, limit }), draw };
}

function threadCell(row) {
  const link = () => h("a.clip", { href: threadLink(row.agent, row.thread_id) }, titleOf(row));
  const noThread = row.title === null || row.thread_id === "dictation";
  return h("span.facts", noThread ? h("span.muted", row.title ?? "Removed") : link(), agentTag(row.agent));
}

function table(title, first, rows, name) {
  const figures = (row) => [
    compact(row.calls), compact(row.input_tokens), percent(row.cache_hit_rate), compact(row.output_tokens), cost(row),
  ];
  const line = (row) =>
    h("tr", { key: `${row.agent}/${row.thread_id}` }, [name(row), ...figures(row)].map((cell) => h("td", cell)));
  const head = h("thead", h("tr", [first, ...FIGURES].map((label) => h("th", label))));
  return rows.length > 0 && section(title, null, h(".card", h("table.figures", head, h("tbody", rows.map(line)))));
}
