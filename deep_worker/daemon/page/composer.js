// Writing to an agent: in a thread, or in the dialog that starts one.

import { path, post } from "./api.js";
import { h, patch } from "./dom.js";
import { actions, empty, iconButton, openDialog, textBox, threadLink } from "./parts.js";
import { agentNamed, state } from "./state.js";
import { encoded, uploads } from "./uploads.js";
import { dictationButton } from "./voice.js";

/** A draft is {text, agent, attempt}. It outlasts a reload and a visit to another page. */
const draftOf = (threadId) => JSON.parse(sessionStorage.getItem(`unsent ${threadId}`) ?? "{}");

function keepDraft(threadId, draft) {
  try {
    sessionStorage.setItem(`unsent ${threadId}`, JSON.stringify(draft));
  } catch {
    sessionStorage.removeItem(`unsent ${threadId}`); // too large to store; it stays in the box
  }
}

/** `sent` gets the receipt of a message, and nothing for the answer to a question. */
export function composer(label, agentName, threadId, sent) {
  const act = actions();
  const box = textBox(label, send);
  const when = h(
    "select.when",
    { "aria-label": "When the agent reads it", hidden: true },
    h("option", { value: "steer" }, "Steer this turn"),
    h("option", { value: "queue" }, "Queue for the next turn"),
  );
  const hint = h("span.small.muted.clip");
  const attached = uploads(filesChanged, (why) => patch(act.problem, why));
  let { text: typed = "", attempt } = draftOf(threadId);
  let question;
  box.value = typed;
  box.oninput = keep;

  function keep() {
    keepDraft(threadId, { text: box.value, agent: agentName(), attempt });
  }
  function filesChanged() {
    attempt = null; // other files make another message
    patch(act.problem);
    keep();
  }

  function send() {
    return act(async () => {
      const [agent, text] = [agentName(), box.value];
      if (!text.trim()) return box.focus();
      // The same words go the same way with the same key, so that they do not run twice if a receipt is lost.
      if (attempt?.text !== text || attempt.agent !== agent) {
        attempt = { agent, text, question, key: crypto.randomUUID() };
      }
      keep();
      const receipt = await (attempt.question ? answer(attempt) : deliver(attempt));
      attempt = null;
      if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
      keep();
      sent(receipt);
    });
  }

  async function deliver({ agent, text, key }) {
    const files = attached.files();
    const body = { text, key, thread_id: threadId, steer: when.value === "steer" };
    body.files = await Promise.all(files.map(encoded));
    const receipt = await post(path`/internal/agents/${agent}/messages`, body);
    attached.drop(files);
    return receipt;
  }

  async function answer({ question: id, text }) {
    try {
      await post(path`/v1/approvals/${id}`, { answer: text });
    } catch (error) {
      if (error.status === 404) attempt = null; // the user is told that it is settled, and may send this as a message
      keep();
      throw error;
    }
  }

  /** Say what Enter will do in a thread that stands so. */
  function show({ status, approvals }) {
    question = approvals.find((approval) => approval.question)?.id;
    when.hidden = Boolean(question) || !["running", "waiting"].includes(status);
    box.placeholder = question ? "Answer the question" : label;
    patch(hint, question && "This answers the question above.");
  }

  function restore(text) {
    box.value = [text, box.value].filter(Boolean).join("\n\n");
    keep();
    box.focus();
  }

  const sending = iconButton(".primary", "send", "Send", send);
  const payer = () => ({ agent: agentName(), thread_id: threadId === "new" ? null : threadId });
  const buttons = h(".tools", attached.button, when, hint, dictationButton(box, payer), sending);
  const node = h(".composer.acts", act.problem, h(".box", attached.node, box, buttons));
  return { node, show, restore, keep, takeFilesFrom: attached.takeFrom };
}

export function newThread(preferred) {
  const names = state.agents.filter((agent) => agent.state !== "stopped").map((agent) => agent.name);
  if (!names.length) {
    const hint = "Start one in a project's folder with `deep-worker NAME`.";
    return openDialog("New thread", empty("overview", "No agent is running", hint));
  }
  // A task was written for one agent's folder. If that agent has stopped, no other silently takes its place.
  const draft = draftOf("new");
  const chosen = draft.text?.trim() ? draft.agent : preferred;
  function option(name) {
    const standing = agentNamed(name)?.state ?? "stopped";
    const label = ["stopped", "blocked"].includes(standing) ? `${name} (${standing})` : name;
    return h("option", { value: name, selected: name === chosen }, label);
  }
  const select = h("select", [...new Set(draft.text?.trim() ? [...names, chosen] : names)].map(option));
  const opened = (receipt) => {
    dialog.close();
    location.hash = threadLink(receipt.agent, receipt.thread_id);
  };
  const box = composer("What should it do?", () => select.value, "new", opened);
  select.onchange = box.keep;
  const dialog = openDialog("New thread", h("label.field", "Agent", select), box.node);
  box.takeFilesFrom(dialog);
  box.node.querySelector("textarea").focus();
}
