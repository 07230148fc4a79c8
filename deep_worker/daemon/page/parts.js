// Small pieces that several pages share.

import { ApiError, mayAct, me, path, withQuery } from "./api.js";
import { h, patch } from "./dom.js";
import { counted, moment, relative } from "./format.js";
import { icon } from "./icons.js";
import { colourOf, refresh, state, statusOf } from "./state.js";
import { message, oneLine } from "./text.js";

const STATUS_WORDS = { running: "Working", waiting: "Needs you", completed: "Done", cut_short: "Cut short" };
const OF_THE_MOMENT = ["running", "working", "parked", "idle", "blocked", "starting"];

export const threadLink = (agent, id, query = {}) => withQuery(path`#/threads/${agent}/${id}`, query);
export const agentLink = (agent) => withQuery("#/threads", { agent });
/** The name to show for an entry's `by`. */
export const who = (by = "") => (by === me.name ? "You" : by || "The owner");
export const titleOf = (thread) => oneLine(thread.title ?? "") || "Untitled";
export const statusWord = (status) =>
  (status === "waiting" && !mayAct() ? null : STATUS_WORDS[status]) ?? status[0].toUpperCase() + status.slice(1);

/** Only a daemon that answers can say what is going on now. */
export const known = (status) => (state.down && OF_THE_MOMENT.includes(status) ? "unknown" : status);

export const badge = (status) => h("span.badge", { "data-status": known(status) }, h("i.dot"), statusWord(known(status)));
export const time = (iso) => h("time", { datetime: iso, title: moment(iso) }, relative(iso));
export const agentTag = (name) => h("span.agent-tag", { style: { "--colour": colourOf(name) } }, h("i.swatch"), name);
export const warnings = (texts) => texts.map((text) => h("p.warning", message(text)));

export function avatar(name) {
  return h("span.avatar", { style: { "--colour": colourOf(name) }, "aria-hidden": "true" }, name[0].toUpperCase());
}

export function iconButton(selector, symbol, label, onclick) {
  return h(`button.square${selector}`, { "aria-label": label, title: label, onclick }, icon(symbol));
}

export function heading(title, subtitle, ...tools) {
  return h("header.heading", h("div", h("h1", title), h("p.muted", subtitle)), h(".tools", tools));
}

export function section(title, more, ...children) {
  return h("section", { key: title }, h("header.section-head", h("h2", title), more), children);
}

export function empty(symbol, title, hint) {
  return h(".empty", icon(symbol), h("strong", title), h("p.muted", message(hint)));
}

export const noThreads = () => empty("threads", "No threads here", mayAct() ? "Press `N` to start one." : "An operator can start one.");

export function tile(label, value, note, props = {}) {
  const lines = [h("span.muted", label), h("strong", value), h("span.muted.small.clip", note)];
  return h(props.href ? "a.tile.card" : ".tile.card", props, lines);
}

export function threadRow(thread) {
  const { agent, thread_id: id, status } = thread;
  const why = status !== "completed" && thread.reason && h("span.muted.small.clip", oneLine(thread.reason));
  const title = h("span.clip", thread.is_fork && h("span.fork-tag", icon("fork"), "Fork"), titleOf(thread));
  return h(
    "a.row.thread-row",
    { key: `${agent}/${id}`, href: threadLink(agent, id) },
    h("span.what", thread.parent_id && icon("child"), h("span.stack", title, why)),
    agentTag(agent),
    badge(statusOf(thread)),
    h("span.muted.small.steps", counted(thread.steps, "step")),
    h("span.muted.small.when", time(thread.updated)),
  );
}

/**
 * Returns `act(work, kind)`, which runs one piece of work of a kind at a time and shows a refusal in `act.problem`.
 * The stream can show a result before its work has ended, so the button that a user presses next needs another kind.
 */
export function actions() {
  const busy = new Set();
  async function act(work, kind) {
    if (busy.has(kind)) return;
    busy.add(kind);
    patch(act.problem);
    try {
      await work();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      patch(act.problem, message(error.message));
      refresh(); // to see the cause, and later its end
    } finally {
      busy.delete(kind);
    }
  }
  act.problem = h("p.problem", { role: "alert" });
  return act;
}

/** A box that grows with its text. Enter calls `submit`, and Shift-Enter starts a line. */
export function textBox(label, submit) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  };
  return h("textarea", { "aria-label": label, placeholder: label, rows: 2, onkeydown });
}

/** Show a modal dialog, which is gone once closed. */
export function openDialog(title, ...children) {
  const dialog = h("dialog.card", { "aria-label": title, onclose: () => dialog.remove() }, h("h2", title), children);
  dialog.append(iconButton(".quiet.close", "cross", "Close", () => dialog.close()));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** A dialog with one action. It stays open to show a refusal. */
export function formDialog(title, label, fields, work) {
  const act = actions();
  const onsubmit = (event) => {
    event.preventDefault();
    act(() => work().then(() => dialog.close()));
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = h("footer", cancel, h("button.primary", label));
  const dialog = openDialog(title, h("form.asking", { onsubmit }, fields, act.problem, buttons));
  return dialog;
}
