// How a thread stands: the head above its transcript, and below it the work under way and the queue.

import { mayAct, me } from "./api.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { agentLink, agentTag, badge, threadLink, titleOf, warnings } from "./parts.js";
import { isStopped, state } from "./state.js";
import { oneLine, plain } from "./text.js";
import { changesLink, senderOf } from "./transcript.js";

/** A thread that is stored as running may be doing nothing. */
function shownStatus(now) {
  if (now.status !== "running") return now.status;
  if (isStopped(now.agent)) return "stopped";
  return now.code === "parked" ? "parked" : "running";
}

export function title({ now, details: { forked_from: source } }) {
  const { agent } = now;
  const forked = source && `Forked after step ${source.step} of `;
  return [
    h("h1.clip", source && h("span.fork-tag", icon("fork"), "Fork"), titleOf(now)),
    h(
      "p.facts.small",
      badge(shownStatus(now)),
      h("a", { href: agentLink(agent) }, agentTag(agent)),
      now.parent_id && h("a.more", { href: threadLink(agent, now.parent_id) }, "Parent thread"),
      source?.title === null && h("span.muted.clip", forked, "a removed thread"),
      source?.title != null && h("a.more.clip", { href: threadLink(agent, source.thread_id) }, forked, titleOf(source)),
      h("span.muted.id", now.thread_id),
    ),
  ];
}

export function tools({ now }, does) {
  const busy = ["running", "waiting"].includes(now.status);
  const showChanges = () => (location.hash = changesLink(now.agent, now.thread_id));
  return [
    mayAct() && busy && tool("stop", "Interrupt", does.interrupt),
    mayAct() && !busy && now.status !== "completed" && !now.parent_id && tool("play", "Resume", does.resume),
    !now.parent_id && tool("changes", "Changes", showChanges),
    mayAct() && tool("fork", "Fork", () => does.fork(null)),
    tool("details", "Details", does.toggleRail),
  ];
}

function tool(symbol, label, onclick) {
  return h("button", { key: symbol, "aria-label": label, title: label, onclick }, icon(symbol), h("span", label));
}

export function underWay({ now, details }, todos, does) {
  const status = shownStatus(now);
  const doing = now.reason || (todos.find((each) => each.status === "in_progress")?.content ?? "Working");
  return [
    status === "running" && !state.down && h("p.working.muted", h("i.spinner"), oneLine(doing)),
    mayAct() && !now.parent_id && !isStopped(now.agent) && remedies(now, status, does),
    details.queue.map((input) => queued(input, does)),
    isStopped(now.agent) && warnings([`This agent is stopped. To write to it, start it with: deep-worker ${now.agent}`]),
  ];
}

function remedies({ code, reason }, status, does) {
  const button = (label, onclick) => h("button", { key: label, onclick }, label);
  const otherModel = button("Retry with another model", does.retry);
  const capped = status === "parked" ? reason.includes("--daily-budget") : code === "budget";
  if (capped) return h(".remedies", button("Raise the cap", does.resume));
  if (status === "parked") return h(".remedies", button("Go on now", does.resume), otherModel);
  return (status === "failed" || code === "no_model") && h(".remedies", otherModel);
}

function queued({ id, text, source, by, steer, attachments }, does) {
  const when = steer ? "Joins this turn at its next step" : "Queued for the next turn";
  return h(
    ".input.queued",
    { key: id },
    h(
      "header.small",
      h("span.muted", source === "user" && by === me.name ? when : `${senderOf(source, by)} · ${when}`),
      source === "user" && h("button.quiet.acts", { onclick: () => does.withdraw(id) }, "Withdraw"),
    ),
    h("p.said", { tabindex: 0 }, plain(text)),
    attachments.length > 0 && h("p.small.muted", `Attached: ${attachments.map(oneLine).join(", ")}`),
  );
}
