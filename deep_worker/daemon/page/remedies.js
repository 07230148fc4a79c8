// The buttons that get a stuck thread or agent going again.

import { get, path, post } from "./api.js";
import { startAgent } from "./approvals.js";
import { h } from "./dom.js";
import { chooseModel, goOn, raiseCap } from "./models.js";
import { formDialog } from "./parts.js";
import { isStopped, refresh } from "./state.js";

const CAP_LABELS = { budget: "Raise the budget", daily_budget: "Raise the daily budget" };

/** Returns `[label, work]` for each button, the likeliest last. */
export function remedies({ kind, agent, thread_id: id, status, code }) {
  if (kind === "finished" || code === "damaged") return [];
  if (isStopped(agent)) return [[`Start ${agent}`, () => startAgent(agent)]];
  if (kind === "agent") return code === "daily_budget" ? [[CAP_LABELS[code], () => raiseDailyBudget(agent)]] : [];
  if (Object.hasOwn(CAP_LABELS, code)) return [[CAP_LABELS[code], () => raiseCap(agent, id)]];
  // Whatever stopped it, a thread that has also reached a cap is asked for a higher one.
  const again = [status === "failed" || status === "parked" ? "Retry" : "Go on", () => raiseCap(agent, id)];
  if (code === "step_limit") return [["Raise the step limit", () => raiseStepLimit(agent, id)], again];
  if (status === "interrupted") return [again];
  return [["Retry with another model", () => chooseModel(agent, id, { retry: true })], again];
}

function askForNumber(title, label, button, props, work) {
  const input = h("input", { type: "number", required: true, ...props });
  formDialog(title, button, h("label.field", label, input), () => work(input.valueAsNumber));
}

async function raiseStepLimit(agent, id) {
  const { max_steps: limit } = await get(path`/internal/threads/${id}/outcome`, { agent });
  const props = { min: 1, value: Math.max(2 * (limit ?? 0), 50) };
  const raise = (steps) => goOn(agent, id, { max_steps: steps });
  askForNumber("Raise the step limit", "Steps that this thread may take at a time", "Raise and go on", props, raise);
}

function raiseDailyBudget(agent) {
  const raise = (usd) => post(path`/internal/agents/${agent}/daily-budget`, { usd }).then(refresh);
  const label = `What ${agent} may spend each day, in USD`;
  askForNumber("Raise the daily budget", label, "Raise", { min: 0, step: "any" }, raise);
}
