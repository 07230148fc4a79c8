// How a tool call and its result look in a transcript.

import { mayAct } from "./api.js";
import { fold, h } from "./dom.js";
import { counted, duration } from "./format.js";
import { icon } from "./icons.js";
import { fileList } from "./images.js";
import { threadLink } from "./parts.js";
import { argumentList, diffLines, diffView, oneLine, plain } from "./text.js";

const SUBJECTS = ["command", "file_path", "pattern", "path", "description", "question", "query", "url", "agent"];
const TODO_ICONS = { pending: "circle", in_progress: "doing", completed: "done" };
const PHASES = { queued: "", asked: "waits for you", started: "running" };
const DIFF_LINES = 24;

function subject(given) {
  const name = SUBJECTS.find((each) => each in given);
  if (name) return typeof given[name] === "string" ? given[name] : JSON.stringify(given[name]);
  return Object.keys(given).some((each) => each !== "todos") ? JSON.stringify(given) : "";
}

export function todoList(todos) {
  const item = ({ status, content }) =>
    h("li", { "data-todo": status, title: status.replace("_", " ") }, icon(TODO_ICONS[status]), plain(content));
  return h("ul.todos", todos.map(item));
}

function summary(call, mark, facts) {
  const what = h("span.subject.clip", oneLine(subject(call.arguments)));
  return [h("span.mark", mark), h("span.name", oneLine(call.name)), what, h("span.facts.muted.small", facts)];
}

/** `phase` is "queued", "asked" or "started". */
export function openCall(call, phase) {
  const words = phase === "asked" && !mayAct() ? "waits for an answer" : PHASES[phase];
  const head = summary(call, phase === "started" ? h("i.spinner") : icon("circle"), words);
  return h(".call", { "data-phase": phase }, fold("", head, () => argumentList(Object.entries(call.arguments))));
}

export function finishedCall(call, result, agent, id) {
  const { diff, todos, child, exit_code: code } = result.detail;
  const failed = result.status !== "ok";
  const lines = diff ? diffLines(diff) : [];
  const count = (sign) => lines.filter((line) => line[0] === sign).length;
  const facts = [
    diff && h("span", h("span.plus", `+${count("+")}`), " ", h("span.minus", `−${count("-")}`)),
    todos && h("span", `${todos.filter((todo) => todo.status === "completed").length} of ${todos.length} done`),
    failed && h("span.minus", code ? `exit ${code}` : result.status),
    h("span", duration(result.duration_ms)),
  ];
  const body = () => [
    todos ? todoList(todos) : argumentList(Object.entries(call.arguments)),
    !todos && h("pre.output", plain(result.text) || "No output."),
  ];
  const rest = lines.slice(DIFF_LINES);
  const mailed = result.detail.mailed && threadLink(result.detail.mailed, result.detail.thread_id);
  return h(
    ".call",
    { "data-phase": failed ? "failed" : "ok" },
    fold("", summary(call, icon(failed ? "cross" : "check"), facts), body),
    fileList(agent, id, result.seq, result.images),
    diff && diffView(lines.slice(0, DIFF_LINES)),
    rest.length > 0 && fold(".rest", counted(rest.length, "more line"), () => diffView(rest)),
    child && aside(threadLink(agent, child.thread_id), `Sub-agent, ${counted(child.steps, "step")}`),
    mailed && aside(mailed, `The thread of ${result.detail.mailed}`),
  );
}

const aside = (href, label) => h("a.aside", { href }, icon("child"), label);
