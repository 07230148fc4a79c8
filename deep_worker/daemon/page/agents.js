// The agents, with what keeps each from working. One starts again with its saved settings, and the page can change none.

import { path, post } from "./api.js";
import { h, patch } from "./dom.js";
import { counted } from "./format.js";
import { icon } from "./icons.js";
import { actions, agentLink, avatar, badge, empty, heading, openDialog, warnings } from "./parts.js";
import { refresh, state } from "./state.js";
import { plain } from "./text.js";

export const noAgents = () => empty("agents", "No agents yet", "Start one in a project's folder with `deep-worker NAME`.");

export function agents() {
  const act = actions();
  const list = h(".card.list");
  const cautions = new Map(); // what the latest start of each agent warned of
  let changing;

  const change = (name, action) =>
    act(async () => {
      changing = name;
      draw();
      try {
        cautions.set(name, (await post(path`/internal/saved-agents/${name}/${action}`)).warnings ?? []);
        await refresh();
      } finally {
        changing = null;
        draw();
      }
    });

  function row(agent) {
    const { name } = agent;
    const stopped = agent.state === "stopped";
    const label = stopped ? "Start" : "Stop";
    const onclick = () => (stopped ? change(name, "start") : confirmStop(agent, () => change(name, "stop")));
    const props = { "aria-label": `${label} ${name}`, "aria-disabled": Boolean(changing) && "true", onclick };
    const folder = name === "default" ? "Any folder" : plain(agent.dir ?? "");
    return h(
      ".row.agent-row",
      { key: name },
      avatar(name),
      h(
        "a.stack",
        { href: agentLink(name) },
        h("span.clip", h("strong", name), h("span.muted.small.model", agent.model ?? "no model")),
        h("span.muted.small.clip", { title: folder }, folder),
      ),
      badge(agent.state),
      h("button.acts", props, changing === name ? h("i.spinner") : icon(stopped ? "play" : "stop"), label),
      warnings([agent.problem, ...(cautions.get(name) ?? [])].filter(Boolean)),
    );
  }

  const draw = () => patch(list, state.agents.length ? state.agents.map(row) : noAgents());
  const head = heading("Agents", "Each starts with its saved settings. Changing those takes the terminal.");
  return { title: "Agents", node: h(".page.slim.agents-page", head, act.problem, list), load() {}, draw };
}

function confirmStop(agent, stop) {
  const costs = [
    agent.working > 0 && `This interrupts ${counted(agent.working, "thread")} at work.`,
    agent.memory_only && "It is memory-only, so its threads and settings are erased.",
  ].filter(Boolean);
  const dialog = openDialog(
    `Stop ${agent.name}?`,
    costs.map((cost) => h("p", cost)),
    h("p.muted", "Its background jobs end, and its schedules do not run while it is stopped."),
    h(
      "footer",
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Keep running"),
      h("button.danger", { onclick: () => (dialog.close(), stop()) }, "Stop"),
    ),
  );
}
