// The dialog that adds a schedule. It offers no flags: a run has its agent's saved settings.

import { post } from "./api.js";
import { h } from "./dom.js";
import { actions, empty, openDialog, warnings } from "./parts.js";
import { refresh, state } from "./state.js";
import { dictationButton } from "./voice.js";

const DRAFT = "draft schedule";
const atTimeOn = (days) => (time) => `${time.split(":").map(Number).reverse().join(" ")} * * ${days}`;
const CLOCK = { kind: "cron", label: "At", input: { type: "time", value: "09:00" } };
const RHYTHMS = {
  "Every day": { ...CLOCK, when: atTimeOn("*") },
  Weekdays: { ...CLOCK, when: atTimeOn("mon-fri") },
  "At an interval": { kind: "every", label: "Every", input: { placeholder: "30m, 2h or 1d" } },
  Once: { kind: "at", label: "At", input: { type: "datetime-local" } },
  "By a cron expression": {
    kind: "cron",
    label: "Cron",
    input: { placeholder: "30 9 * * mon-fri" },
    when: (typed) => typed.replace(/['"]/g, ""),
  },
};

const field = (label, control) => h("label.field", h("span", label), control);

export function newSchedule() {
  if (!state.agents.length) {
    const hint = "Start one in a project's folder with `deep-worker NAME`.";
    return openDialog("New schedule", empty("overview", "There is no agent", hint));
  }
  const act = actions();
  const { timeZone: timezone } = Intl.DateTimeFormat().resolvedOptions();
  const draft = JSON.parse(sessionStorage.getItem(DRAFT)) ?? {};
  const chosen = draft.agent ?? state.agents.find((each) => each.state !== "stopped")?.name;
  const option = ({ name, state }) =>
    h("option", { value: name, selected: name === chosen }, name, state === "stopped" && " (stopped)");
  const agent = h("select", state.agents.map(option));
  const names = Object.keys(RHYTHMS).map((name) => h("option", { selected: name === draft.rhythm }, name));
  const rhythm = h("select", { onchange: () => askWhen() }, names);
  const label = "What should it do each time?";
  const task = h("textarea", { "aria-label": label, placeholder: label, required: true }, draft.task);
  const timing = h("div");
  let typed, attempt;

  function askWhen(value) {
    const { kind, label, input } = RHYTHMS[rhythm.value];
    if (typed && input.type === "time" && typed.type === "time") return;
    typed = h("input", { required: true, maxlength: 200, ...input, value: value ?? input.value });
    timing.replaceChildren(field(label, [typed, kind !== "every" && h("span.muted.small", timezone)]));
  }
  function keep() {
    const kept = { agent: agent.value, rhythm: rhythm.value, when: typed.value, task: task.value.slice(0, 100_000) };
    sessionStorage.setItem(DRAFT, JSON.stringify(kept));
  }
  async function add() {
    const { kind, when = String } = RHYTHMS[rhythm.value];
    const body = { agent: agent.value, task: task.value, kind, when: when(typed.value), timezone };
    // The same id again, so that a schedule whose receipt was lost is not added twice.
    if (attempt?.sent !== JSON.stringify(body)) attempt = { sent: JSON.stringify(body), id: newId() };
    const { notes } = await post("/internal/schedules", { ...body, id: attempt.id });
    sessionStorage.removeItem(DRAFT);
    dialog.close();
    refresh();
    if (notes.length) showNotes(notes);
  }
  askWhen(draft.when);
  const form = h(
    "form.schedule-form",
    { oninput: keep, onchange: keep, onsubmit: (event) => (event.preventDefault(), act(add)) },
    h(".box", task, dictationButton(task, () => ({ agent: agent.value }))),
    field("Agent", agent),
    field("Runs", rhythm),
    timing,
    h("p.muted.small", "Each run is a new thread, with the agent's saved settings."),
    act.problem,
    h("footer", h("button.primary", "Add schedule")),
  );
  const dialog = openDialog("New schedule", form);
  task.focus();
}

const newId = () => crypto.randomUUID().replaceAll("-", "").slice(-12);

function showNotes(notes) {
  const done = h("button.primary", { autofocus: true, onclick: () => dialog.close() }, "Done");
  const dialog = openDialog("The schedule is added", warnings(notes), h("footer", done));
}
