// The cards on which approvals and questions are answered.

import { get, path, post } from "./api.js";
import { fold, h } from "./dom.js";
import { actions, avatar, textBox, threadLink, titleOf } from "./parts.js";
import { refresh } from "./state.js";
import { argumentList, diffLines, diffView, exact, plain } from "./text.js";

const IN_THE_DIFF = ["content", "old_string", "new_string"];
const WISHES = { execute: "run a command", edit_file: "edit a file", write_file: "write a file", propose_plan: "carry out a plan" };
const SETTLE_MS = 600;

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
    if (approvals.length === cards.size && approvals.every(({ id }) => cards.has(id))) return;
    for (const [id, card] of cards) {
      if (approvals.some((approval) => approval.id === id)) continue;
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
  const settle = (verdict) =>
    act(async () => {
      await post(path`/v1/approvals/${approval.id}`, verdict);
      await refresh();
    });
  const wish = question ? "has a question" : `wants to ${WISHES[tool] ?? `use ${plain(tool)}`}`;
  const link = threadId !== openThread && h("a.more.clip", { href: threadLink(agent, threadId) }, "Open the thread");
  const name = (thread) => (link.textContent = `${thread.parent_id ? "Sub-agent: " : ""}${titleOf(thread)}`);
  if (link) get(path`/v1/threads/${threadId}`, { agent }).then(name, () => {}); // the link works without a title too
  return h(
    "article.approval.card",
    { tabindex: -1, "aria-label": `${agent} ${wish}` },
    h("header", avatar(agent), h("span.stack", h("span", h("strong", agent), ` ${wish}`), link)),
    question ? questionBody(approval, settle) : approvalBody(approval, settle),
    act.problem,
  );
}

/** It takes no click while it is held, nor the second of a double click, however slow. */
function button(selector, label, choose) {
  return h(selector, { onclick: ({ detail, target }) => detail > 1 || target.ariaDisabled || choose() }, label);
}

function questionBody(approval, settle) {
  const answer = () => (box.value.trim() ? settle({ answer: box.value }) : box.focus());
  const box = textBox("Your answer", answer);
  const decline = button("button", "Decline", () => settle({ approve: false }));
  const options = (approval.arguments.options ?? []).map((option, at) =>
    button("button", `${at + 1}. ${plain(option)}`, () => settle({ answer: option.trim() ? option : `${at + 1}` })),
  );
  return [
    h("p.question", plain(String(approval.arguments.question))),
    options.length > 0 && h(".options", options),
    h("footer", box, decline, button("button.primary", "Answer", answer)),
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
  return [
    h(".exact", shown.length > 0 && argumentList(shown), preview && diffView(diffLines(preview))),
    // A long diff is cut short, and none shows line endings.
    folded && fold(".note", "The text as the model gave it", () => h(".exact", argumentList(folded))),
    h("footer", reason, button("button", "Deny", deny), agreeing),
    h("p.muted.small", why && ["Asked because ", exact(why), ". "], always.length > 0 && ["Always would allow", rules(always)]),
    similar.length > 0 && h("p.muted.small", "Similar too would allow", rules(similar)),
  ];
}
