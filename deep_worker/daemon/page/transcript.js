// A thread's events as nodes. Stored entries are added once; the reply under way is drawn again as it grows.

import { mayAct, path, withQuery } from "./api.js";
import { finishedCall, openCall } from "./calls.js";
import { fold, h, patch } from "./dom.js";
import { compact, counted, moment, money, tokens } from "./format.js";
import { icon } from "./icons.js";
import { fileList } from "./images.js";
import { markdown } from "./markdown.js";
import { statusWord, who } from "./parts.js";
import { message, plain } from "./text.js";

const LONG_INPUT = 1500;
const THINKING_CHARS = 300;
const SENDERS = { parent: "Parent agent", system: "deep-worker" };

export const senderOf = (source, by) => (source === "user" ? who(by) : (SENDERS[source] ?? source.replace("agent:", "Agent ")));
/** With a `step`, or "last", the page opens at that step's turn. */
export const changesLink = (agent, id, step) => withQuery(path`#/changes/${agent}/${id}`, { step });

export class Transcript {
  todos = [];
  inputs = new Set();
  firstSeq = 0;
  firstStep = 0;
  model = "";
  #step; // of the latest reply
  #stored = h(".entries");
  #partial = h(".partial");
  #deltas = { text: "", thinking: "" };
  #calls = []; // of the latest reply: {call, node}
  node = h(".transcript", this.#stored, this.#partial);

  constructor(agent, id, forkAt) {
    this.agent = agent;
    this.id = id;
    this.forkAt = forkAt;
  }

  take(events) {
    for (const event of events) this.#take(event);
    const { text, thinking } = this.#deltas;
    patch(
      this.#partial,
      thinking && !text && h("p.thinking", plain(thinking.slice(-THINKING_CHARS))),
      text && h(".prose", markdown(text)),
    );
  }

  #take(event) {
    const { type } = event;
    this.firstSeq ||= event.seq ?? 0;
    // As the daemon does. After a break it sends the reply under way from its start.
    if (event.seq || ["retry", "turn_end", "reconnect"].includes(type)) this.#deltas = { text: "", thinking: "" };
    if (type === "text" || type === "thinking") this.#deltas[type] += event.text;
    else if (type === "input") this.#input(event);
    else if (type === "reply") this.#reply(event);
    else if (type === "result") this.#result(event);
    else if (type === "started") this.#redraw(event.index, (call) => openCall(call, "started"));
    else if (type === "ask" && event.seq) this.#redraw(event.index, (call) => openCall(call, "asked"));
    else if (type === "turn_end") this.#stored.append(turnEnd(event, changesLink(this.agent, this.id, this.#step)));
    else if (type === "summary") this.#summary(event);
    else if (remark(event)) this.#stored.append(h("p.remark", message(remark(event))));
  }

  #input({ id, seq, text, source, by, time, attachments }) {
    this.inputs.add(id);
    if (source === "system") return this.#stored.append(note(by ? `${who(by)} undid or redid changes` : "A note to the model", text));
    const rest = text.slice(LONG_INPUT);
    this.#stored.append(
      h(
        ".input",
        h("p.small", h("strong", senderOf(source, by)), h("time.muted", { datetime: time }, moment(time))),
        h("p.said", plain(text.slice(0, LONG_INPUT))),
        rest && note(counted(rest.length, "more character"), rest),
        fileList(this.agent, this.id, seq, attachments),
      ),
    );
  }

  #reply({ step, text, thinking, calls, model }) {
    this.firstStep ||= step;
    this.#step = step;
    this.model = model || this.model;
    this.#calls = calls.map((call) => ({ call, node: openCall(call, "queued") }));
    const label = `Fork after step ${step}`;
    const fork = { "aria-label": label, title: label, onclick: () => this.forkAt(step) };
    this.#stored.append(
      h(
        ".step",
        { "data-step": step },
        mayAct() ? h("button.gutter.quiet", fork, h("span", step), icon("fork")) : h("span.gutter.number", step),
        thinking.trim() && note("Thinking", thinking),
        text.trim() && h(".prose", markdown(text)),
        this.#calls.map(({ node }) => node),
      ),
    );
  }

  #result(result) {
    this.todos = result.detail.todos ?? this.todos;
    // The tail may start after the reply that holds the call.
    const unseen = { name: result.name, arguments: {} };
    this.#calls[result.index] ??= { call: unseen, node: this.#stored.appendChild(h("div")) };
    this.#redraw(result.index, (call) => finishedCall(call, result, this.agent, this.id));
  }

  #redraw(index, draw) {
    const shown = this.#calls[index];
    if (!shown) return;
    const [old, node] = [shown.node, draw(shown.call)];
    const focused = old.contains(document.activeElement);
    node.firstChild.open = Boolean(old.firstChild?.open);
    old.replaceWith((shown.node = node));
    if (focused) node.querySelector("summary").focus({ preventScroll: true });
  }

  #summary({ text, messages, todos }) {
    if (todos.length) this.todos = todos;
    const title = `The model now sees a summary in place of ${counted(messages, "message")}`;
    this.#stored.append(fold(".note", title, () => h(".prose", markdown(text))));
  }
}

const note = (title, text) => fold(".note", title, () => h("p", plain(text)));

function turnEnd({ status, reason, steps = 0, usage, cost_usd: usd, files_changed: files }, href) {
  const facts = [counted(steps, "step"), tokens(usage) && `${compact(tokens(usage))} tokens`, usd && money(usd)];
  const changed = files > 0 && h("a.more", { href }, `${counted(files, "file")} changed`);
  return h(
    ".turn-end",
    { "data-status": status },
    h("p.small.muted", h("strong", statusWord(status)), facts.filter(Boolean).join(" · "), changed),
    reason && h("p.reason", message(reason)),
  );
}

/** The words for an event that takes just a line. */
function remark(event) {
  switch (event.type) {
    case "answer":
      if (!event.text) return `${who(event.by)} ${event.approved ? "approved" : "denied"}.`;
      return `${who(event.by)} ${event.approved ? "answered" : "denied"}: ${event.text}`;
    case "offload": // with no path, a hook has withheld the input and says so itself
      return event.path && `That was too large for the model. It gets a preview, and the file ${event.path}`;
    case "retry":
      return `Retry ${event.attempt} of ${event.of} in ${event.delay.toFixed(1)} s: ${event.reason}`;
    case "parked":
      return event.reason;
    case "checking":
      return `Checking: ${event.command}`;
    case "checked":
      return event.exit_code === 0 ? "The check passed." : `The check failed: ${event.output.slice(-300)}`;
    case "notice":
      return event.text;
    case "repair":
      return `Going on without earlier ${event.drop}: ${event.reason}`;
    case "resumed":
      return event.after_crash ? "Went on after the daemon restarted." : "Resumed.";
  }
}
