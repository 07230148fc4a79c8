// One thread, live. The transcript comes from its events, and how it stands is asked for whenever that may change.

import { get, path, post, withQuery } from "./api.js";
import { approvalList } from "./approvals.js";
import { todoList } from "./calls.js";
import { composer } from "./composer.js";
import { h, patch } from "./dom.js";
import { compact, counted, money, tokens } from "./format.js";
import { icon } from "./icons.js";
import { actions, agentLink, agentTag, badge, section, threadLink, titleOf, warnings } from "./parts.js";
import { agentNamed, refresh } from "./state.js";
import { follow } from "./stream.js";
import { oneLine } from "./text.js";
import { Transcript } from "./transcript.js";

const TAIL = 200; // entries
const NEAR_END = 60; // pixels
const CHANGES = ["live", "input", "ask", "answer", "resumed", "turn_end", "gone"];

export function thread(agent, id, query) {
  const act = actions();
  const approvals = approvalList(id);
  const [head, rail] = [h("header.thread-head"), h("aside.rail")];
  const [earlier, holder, status] = [h(".earlier"), h("div"), h(".flow")];
  const column = h(".column", earlier, holder, approvals.node, status);
  const scroller = h(".scroller", { tabindex: 0, role: "region", "aria-label": "Transcript", onscroll }, column);
  const latest = h("button.latest", { hidden: true, onclick: toEnd }, icon("down"), "Latest");
  const writing = h("footer.dock", latest, act.problem, composer(`Message ${agent}`, () => agent, id, sent));
  let wantedStep = Number(query.get("step")) || 0;
  let pinned = true;
  let scrolledTo = 0;
  let queued = [];
  let transcript, following, known;

  const route = (kind, action) => withQuery(`/${kind}${path`/threads/${id}/${action}`}`, { agent });
  const command = (kind, action) => () => act(() => post(route(kind, action)).then(refresh));
  const fork = (step) =>
    act(async () => {
      location.hash = threadLink(agent, (await post(route("internal", "fork"), { step })).thread_id);
    });

  function sent(receipt, text) {
    if (receipt.queued) queued.push({ id: receipt.input_id, text });
    toEnd();
    refresh();
  }

  // The view keeps to the end until the reader scrolls up.
  function onscroll() {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
    pinned = atEnd || (pinned && scroller.scrollTop >= scrolledTo);
    scrolledTo = scroller.scrollTop;
    latest.hidden = pinned;
  }
  function toEnd() {
    pinned = true;
    scroller.scrollTop = scroller.scrollHeight;
  }
  const growth = new ResizeObserver(() => (pinned ? toEnd() : onscroll()));
  growth.observe(column);
  // What the reader unfolds should stay where it is.
  holder.addEventListener("click", ({ target }) => target.closest("summary") && (pinned = false));

  /** Build a transcript of the last `tail` entries out of sight, and show it once it has caught up. */
  function open(tail) {
    following?.abort();
    following = new AbortController();
    const fresh = new Transcript(agent, fork);
    follow(agent, id, tail, following.signal, (events) => {
      fresh.take(events);
      if (fresh !== transcript && events.some(({ type }) => type === "live")) reveal(fresh, tail);
      if (fresh !== transcript) return;
      if (events.some(({ type }) => CHANGES.includes(type))) refresh();
      if (known && events.some((event) => event.seq)) draw(known);
    });
  }

  function reveal(fresh, tail) {
    const partial = fresh.firstSeq > 1;
    if (partial && wantedStep && fresh.firstStep >= wantedStep) return open(tail * 4);
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    holder.replaceChildren((transcript = fresh).node);
    const onclick = () => ((pinned = false), open(tail * 4));
    if (!partial && earlier.contains(document.activeElement)) scroller.focus();
    patch(earlier, partial && h("button.centred", { onclick }, "Show earlier steps"));
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
    const step = wantedStep && holder.querySelector(`[data-step="${wantedStep}"]`);
    if (step) {
      pinned = false;
      step.classList.add("found");
      step.scrollIntoView();
    } else if (pinned) {
      toEnd();
    }
    wantedStep = 0;
  }

  async function load() {
    const [now, children] = await Promise.all([
      get(path`/v1/threads/${id}`, { agent }),
      get("/internal/threads", { agent, parent: id }),
    ]);
    if (!following) open(TAIL);
    return { now, children: children.threads };
  }

  function draw({ now, children }) {
    known = { now, children };
    page.title = titleOf(now);
    const busy = ["running", "waiting"].includes(now.status);
    const mayResume = !busy && now.status !== "completed" && !now.parent_id;
    patch(
      head,
      h(
        ".stack",
        h("h1.clip", titleOf(now)),
        h(
          "p.facts.small",
          badge(now.status),
          h("a", { href: agentLink(agent) }, agentTag(agent)),
          now.parent_id && h("a.more", { href: threadLink(agent, now.parent_id) }, "Parent thread"),
          h("span.muted.id", id),
        ),
      ),
      h(
        ".tools",
        busy && tool("stop", "Interrupt", command("v1", "interrupt")),
        mayResume && tool("play", "Resume", command("internal", "go-on")),
        tool("fork", "Fork", () => fork(null)),
        tool("details", "Details", () => node.classList.toggle("with-rail")),
      ),
    );
    approvals.show(now.approvals);
    queued = queued.filter((input) => !transcript?.inputs.has(input.id));
    const others = now.queued - queued.length;
    const stopped = agentNamed(agent)?.state === "stopped";
    const todo = transcript?.todos.find((each) => each.status === "in_progress");
    const doing = now.code === "parked" ? "Waiting to go on" : (todo?.content ?? "Working");
    patch(
      status,
      now.status === "running" && h("p.working.muted", h("i.spinner"), oneLine(doing)),
      queued.map(({ text }) => h(".input.queued", h("p.small.muted", "Queued for the next turn"), h("p.said", text))),
      others > 0 && h("p.remark", `${counted(others, "message")} queued for later turns.`),
      stopped && warnings([`This agent is stopped. To write to it, start it with: deep-worker ${agent}`]),
    );
    patch(rail, railSections(now, children, transcript));
  }

  function close() {
    following ??= new AbortController(); // so that a load under way opens no stream
    following.abort();
    growth.disconnect();
  }
  const node = h(".thread", head, h(".talk", scroller, writing), rail);
  const page = { title: "Thread", agent, node, load, draw, close, focus: scroller };
  return page;
}

function tool(symbol, label, onclick) {
  return h("button", { key: symbol, "aria-label": label, title: label, onclick }, icon(symbol), h("span", label));
}

function railSections(now, children, transcript) {
  const todos = transcript?.todos ?? [];
  const done = todos.filter((todo) => todo.status === "completed").length;
  const child = (row) =>
    h(
      "a.child",
      { key: row.thread_id, href: threadLink(row.agent, row.thread_id) },
      h("span.clip", titleOf(row)),
      h("span.facts.small.muted", badge(row.status), counted(row.steps, "step")),
    );
  const figures = {
    Model: transcript?.model || "None yet",
    Steps: now.steps,
    Tokens: compact(tokens(now.usage)),
    Cost: now.cost_usd === null ? "Unknown" : money(now.cost_usd),
  };
  const pairs = Object.entries(figures).map(([name, value]) => [h("dt", name), h("dd.clip", value)]);
  return [
    todos.length > 0 && section("Todos", h("span.muted.small", `${done} of ${todos.length}`), todoList(todos)),
    children.length > 0 && section("Sub-agents", null, children.map(child)),
    section("Latest turn", null, h("dl.pairs", pairs)),
  ];
}
