// Choosing a thread's model and raising its caps.

import { get, path, post, withQuery } from "./api.js";
import { h, patch } from "./dom.js";
import { money } from "./format.js";
import { formDialog } from "./parts.js";
import { refresh } from "./state.js";

const CAPS = {
  budget: ["Budget for this thread, in USD", "This thread has spent"],
  daily_budget: ["Daily budget while this thread works, in USD", "Today this agent has spent"],
};

const route = (agent, id, action) => withQuery(path`/internal/threads/${id}/${action}`, { agent });

/** Resume a thread. `changes` may hold `model`, `budget`, `daily_budget` and `max_steps`. */
export const goOn = (agent, id, changes = {}) => post(route(agent, id, "go-on"), changes).then(refresh);

/** A field for a model's name, which suggests the provider's. The choice is `picker.value`. Build it only once. */
export function modelPicker(agent, id) {
  const list = h("datalist", { id: `models-${crypto.randomUUID()}` });
  const input = h("input", { list: list.id, required: true, autocomplete: "off", spellcheck: "false" });
  const hint = h("span.muted.small");
  const fill = ({ provider, model, models }) => {
    patch(list, models.map((value) => h("option", { value })));
    patch(hint, model ? `It now uses ${model}, of ${provider}.` : `It has no model of ${provider} yet.`);
  };
  get(route(agent, id, "models")).then(fill, () => {}); // a name can be typed without the list
  const picker = h("label.field", "Model", input, list, hint);
  return Object.defineProperty(picker, "value", { get: () => input.value.trim() });
}

/** Ask for a model. With `retry`, the thread then goes on with it. */
export function chooseModel(agent, id, { retry = false, chosen = () => {} } = {}) {
  const picker = modelPicker(agent, id);
  formDialog(retry ? "Retry with another model" : "Switch the model", retry ? "Retry" : "Switch", picker, async () => {
    const body = { model: picker.value };
    await (retry ? goOn(agent, id, body) : post(route(agent, id, "model"), body));
    chosen(body.model);
  });
}

/** Go on with a thread, first asking for a higher figure for each cap that it has reached. */
export async function raiseCap(agent, id) {
  const reached = Object.entries(await get(route(agent, id, "caps"))).filter(([, cap]) => cap.reached);
  if (!reached.length) return goOn(agent, id);
  const inputs = [];
  const fields = reached.map(([name, { cap, spent, suggested }]) => {
    const [label, lead] = CAPS[name];
    inputs.push(h("input", { name, type: "number", step: "any", min: 0, required: true, value: suggested }));
    return h("label.field", label, inputs.at(-1), h("span.muted.small", `${lead} ${money(spent)} of ${money(cap)}.`));
  });
  const figures = () => Object.fromEntries(inputs.map((input) => [input.name, input.valueAsNumber]));
  formDialog("Raise the cap", "Raise and go on", fields, () => goOn(agent, id, figures()));
}
