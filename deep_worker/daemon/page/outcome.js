// What a turn came to, for review in the inbox: its answer, checks, refused calls, files, memory and cost.

import { exactBox } from "./approvals.js";
import { fold, h } from "./dom.js";
import { counted, money } from "./format.js";
import { icon } from "./icons.js";
import { markdown } from "./markdown.js";
import { exact, plain } from "./text.js";
import { changesLink } from "./transcript.js";

const FILES = 6;
const TALL_CHARS = 1200;
const TALL_LINES = 14;

export function outcome(turn) {
  const done = turn.status === "completed";
  return [
    done && answer(turn),
    checks(turn.verification, done),
    turn.denied.length > 0 && denied(turn.denied),
    turn.files_changed > 0 && files(turn),
    turn.memory_diff && h(".stack.part", h("strong.small", "It changed its memory"), exactBox([], turn.memory_diff)),
    turn.steps > 0 && figures(turn, done),
  ];
}

function figures(turn, done) {
  return h(
    "p.facts.muted.small",
    h("span", turn.cost_usd == null ? "Cost unknown" : money(turn.cost_usd)),
    h("span", counted(turn.steps, "step")),
    done && !turn.verification && h("span", "Not verified"),
    done && !turn.files_changed && h("span", "No file changes recorded"),
  );
}

function answer({ text, output, tool_result: result }) {
  const data = output ?? result;
  if (data != null) return exactBox([["result", data]]);
  if (!text.trim()) return h("p.muted", "It gave no answer.");
  const tall = text.length > TALL_CHARS || text.split("\n").length > TALL_LINES;
  const prose = h(tall ? ".prose.folded" : ".prose", markdown(text));
  const unfold = () => (more.textContent = prose.classList.toggle("folded") ? "Show the whole answer" : "Show less");
  const more = h("button.quiet.unfold", { onclick: unfold }, "Show the whole answer");
  return [prose, tall && more];
}

function checks(verification, done) {
  if (!verification || (!done && !verification.checks.length)) return null;
  const { passed, rounds } = verification;
  const verdict = passed ? `Verified${rounds > 1 ? ` in round ${rounds}` : ""}` : "Its checks did not pass";
  const check = ({ command, exit_code: code, output }) => {
    const end = code === 0 ? "passed" : code == null ? "did not finish" : `exit code ${code}`;
    return fold(".note", [h("code", exact(command)), ` ${end}`], () => exactBox([["output", plain(output) || "(none)"]]));
  };
  const head = h(`strong.small.verdict${passed ? ".plus" : ".minus"}`, icon(passed ? "check" : "cross"), verdict);
  return h(".stack.part", head, verification.checks.map(check));
}

function denied(calls) {
  const line = ({ tool, subject, reason }) => h("span", plain(tool), " ", h("code", exact(subject)), ` (${plain(reason)})`);
  return h(".stack.part.warning", h("strong", `${counted(calls.length, "call")} did not run`), calls.map(line));
}

function files({ agent, thread_id: id, changes, files_changed: total }) {
  const line = ({ path: name, status, added, removed }) =>
    h(
      "span.facts.small",
      h("span.clip.file", { title: plain(name) }, exact(name)),
      status !== "modified" && h("span.muted", status),
      added > 0 && h("span.plus", `+${added}`),
      removed > 0 && h("span.minus", `−${removed}`),
    );
  const shown = changes.slice(0, FILES);
  return h(
    ".stack.part",
    h(
      "span.facts",
      h("strong.small", `${counted(total, "file")} changed`),
      h("a.more", { href: changesLink(agent, id, "last") }, "Review the changes"),
    ),
    shown.map(line),
    total > shown.length && h("span.muted.small", `and ${total - shown.length} more`),
  );
}
