// The side rail of a thread: its todos, its sub-agents and the figures of its latest turn.

import { todoList } from "./calls.js";
import { h } from "./dom.js";
import { compact, counted, money, tokens } from "./format.js";
import { badge, section, threadLink, titleOf } from "./parts.js";
import { statusOf } from "./state.js";

export function railSections({ now, children, details }, transcript, switchModel) {
  const todos = transcript?.todos ?? [];
  const done = todos.filter((todo) => todo.status === "completed").length;
  const child = (row) =>
    h(
      "a.child",
      { key: row.thread_id, href: threadLink(row.agent, row.thread_id) },
      h("span.clip", titleOf(row)),
      h("span.facts.small.muted", badge(statusOf(row)), counted(row.steps, "step")),
    );
  const figures = {
    "Answered by": transcript?.model || "None yet",
    Steps: now.steps,
    Tokens: compact(tokens(now.usage)),
    Cost: now.cost_usd === null ? "Unknown" : money(now.cost_usd),
  };
  const pairs = Object.entries(figures).map(([name, value]) => [h("dt", name), h("dd.clip", value)]);
  const switching = h("button.quiet.switch.acts", { "aria-label": "Switch the model", onclick: switchModel }, "Switch");
  return [
    todos.length > 0 && section("Todos", h("span.muted.small", `${done} of ${todos.length}`), todoList(todos)),
    children.length > 0 && section("Sub-agents", null, children.map(child)),
    !now.parent_id && section("Model", switching, h("p.clip", details.model || "None is chosen")),
    section("Latest turn", null, h("dl.pairs", pairs)),
  ];
}
