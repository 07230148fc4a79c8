// The cards on which approvals and questions are answered.

import { ApiError, get, mayAct, path, post } from "./api.js";
import { fold, h } from "./dom.js";
import { counted } from "./format.js";
import { tellOvertaken } from "./overtaken.js";
import { actions, avatar, textBox, threadLink, titleOf } from "./parts.js";
import { isStopped, refresh } from "./state.js";
import { argumentList, diffLines, diffView, exact, plain } from "./text.js";

const IN_THE_DIFF = ["content", "old_string", "new_string"];
const WISHES = { execute: "run a command", edit_file: "edit a file", write_file: "write a file", propose_plan: "carry out a plan" };
const SETTLE_MS = 600;
const TALL_LINES = 24;
const TALL_CHARS = 2400;
const CUT_DIFF = "[The rest of the diff is not shown.]\n";

export const startAgent = (agent) => post(path`/internal/saved-agents/${agent}/start`).then(refresh);

/** A card is built once and new ones go last, so a refresh neither wipes a reason nor swaps what is being read. */
export function approvalList(openThread) {
  const node = h(".approvals");
  const cards = new Map();
  let settling;

  // A click meant for one card must not land on another that has just taken its place.
  function holdButtons() {
    const hold = (held) => node.querySelectorAll("button").forEach((each) => (each.ariaDisabled = held));
    hold("true");
    clearTimeout(settling);
    settling = setTimeout(hold, SETTLE_MS, null);
  }

  function show(approvals) {
    cards.forEach((card) => card.update());
    if (approvals.length === cards.size && approvals.every(({ id }) => cards.has(id))) return;
    for (const [id, card] of cards) {
      if (approvals.some((approval) => approval.id === id)) continue;
      card.leave();
      // To the next card, never to its button: a second Enter must approve nothing.
      if (card.contains(document.activeElement)) (card.nextSibling ?? node.closest("main")).focus();
      card.remove();
      cards.delete(id);
    }
    for (const approval of approvals) {
      if (!cards.has(approval.id)) cards.set(approval.id, node.appendChild(approvalCard(approval, openThread)));
    }
    holdButtons();
  }
  return { node, show };
}

function approvalCard(approval, openThread) {
  const { agent, thread_id: threadId, question, tool } = approval;
  const act = actions();
  let sent = false; // this card's own answer is under way, or has been taken
  const typed = () => card.querySelector("textarea").value.trim();
  const settle = (verdict) =>
    act(async () => {
      sent = true;
      try {
        await post(path`/v1/approvals/${approval.id}`, verdict);
      } catch (error) {
        sent = error instanceof ApiError && error.status === 404;
        if (!sent) throw error;
        await tellOvertaken(approval, typed(), true);
      }
      await refresh();
    });

  const wish = question ? "has a question" : `wants to ${WISHES[tool] ?? `use ${plain(tool)}`}`;
  const link = threadId !== openThread && h("a.more.clip", { href: threadLink(agent, threadId) }, "Open the thread");
  const folder = h("span.muted.small.folder");
  let named = false;
  function name(thread) {
    if (link) link.textContent = `${thread.parent_id ? "Sub-agent: " : ""}${titleOf(thread)}`;
    if (thread.dir) folder.replaceChildren("In ", ...exact(thread.dir));
  }
  const start = button("button.acts", `Start ${agent}`, () => act(() => startAgent(agent)));
  const stopped = h("p.warning.with-button", "The agent is stopped, and takes no answer until it runs.", start);
  const card = h(
    "article.approval.card",
    { tabindex: -1, "aria-label": `${agent} ${wish}` },
    h("header", avatar(agent), h("span.stack", h("span", h("strong", agent), ` ${wish}`), link, folder)),
    stopped,
    question ? questionBody(approval, settle) : approvalBody(approval, settle),
    act.problem,
  );
  card.update = () => {
    stopped.hidden = !isStopped(agent);
    if (!named) get(path`/internal/threads/${threadId}/outcome`, { agent }).then(name, () => (named = false));
    named = true;
  };
  // A card that goes from under the pointer, or with a reason in it, would look as if this answer had been taken.
  card.leave = () => !sent && (typed() || card.querySelector("footer:hover")) && tellOvertaken(approval, typed(), false);
  card.update();
  return card;
}

/** Arguments and a diff, whole. If they are long, they scroll in their box, under a line that says how long. */
export function exactBox(entries, diff = "") {
  const box = h(".exact", entries.length > 0 && argumentList(entries), diff && diffView(diffLines(diff)));
  const values = entries.map(([, value]) => (typeof value === "string" ? value : JSON.stringify(value, null, 2)));
  const text = [...values, ...(diff ? diffLines(diff) : [])].join("\n");
  const lines = text.replace(/\n$/, "").split("\n").length;
  if (lines <= TALL_LINES && text.length <= TALL_CHARS) return box;
  const size = lines > TALL_LINES ? counted(lines, "line") : counted(text.length, "character");
  Object.assign(box, { tabIndex: 0, role: "region", ariaLabel: size });
  box.classList.add("tall");
  return [h("p.small.length", h("strong", size), ". Scroll in the box to read it all."), box];
}

/** It takes no click while it is held, nor the second of a double click, however slow. */
function button(selector, label, choose) {
  return h(selector, { onclick: ({ detail, target }) => detail > 1 || target.ariaDisabled || choose() }, label);
}

function questionBody(approval, settle) {
  const answer = () => (box.value.trim() ? settle({ answer: box.value }) : box.focus());
  const box = textBox("Your answer, or why you decline", answer);
  const decline = button("button", "Decline", () => settle({ approve: false, text: box.value.trim() }));
  const choices = approval.arguments.options ?? [];
  const options = choices.map((option, at) =>
    button("button", `${at + 1}. ${plain(option)}`, () => settle({ answer: option.trim() ? option : `${at + 1}` })),
  );
  return [
    h("p.question", plain(String(approval.arguments.question))),
    options.length > 0 && (mayAct() ? h(".options", options) : h("ol", choices.map((choice) => h("li", plain(choice))))),
    h("footer.acts", box, decline, button("button.primary", "Answer", answer)),
  ];
}

function approvalBody({ arguments: given, reason: why, preview, always, similar }, settle) {
  const deny = () => settle({ approve: false, text: reason.value.trim() });
  const reason = textBox("Reason to deny", () => reason.value.trim() && deny());
  const agreeing = [
    ...(always.length ? [button("button", "Always", () => settle({ approve: true, always: true }))] : []),
    ...(similar.length ? [button("button", "Similar too", () => settle({ approve: true, similar: true }))] : []),
    button("button.primary", "Approve", () => settle({ approve: true })),
  ];
  // "Yes, but not in /etc" is no approval.
  reason.oninput = () => agreeing.forEach((each) => (each.disabled = Boolean(reason.value.trim())));
  const inDiff = ([name]) => (preview && IN_THE_DIFF.includes(name) ? "folded" : "shown");
  const { shown = [], folded } = Object.groupBy(Object.entries(given), inDiff);
  const rules = (list) => list.map((rule) => [" ", h("code", exact(rule))]);
  // A long diff is cut short, so the whole text then comes first. No diff shows line endings.
  const texts =
    folded && preview.endsWith(CUT_DIFF)
      ? [exactBox([...shown, ...folded]), fold(".note", "The start of the diff", () => exactBox([], preview))]
      : [exactBox(shown, preview), folded && fold(".note", "The text as the model gave it", () => exactBox(folded))];
  return [
    texts,
    h("footer.acts", reason, button("button", "Deny", deny), agreeing),
    h("p.muted.small", why && ["Asked because ", exact(why), ". "], always.length > 0 && ["Always would allow", rules(always)]),
    similar.length > 0 && h("p.muted.small", "Similar too would allow", rules(similar)),
  ];
}
