// One thread, live. The transcript comes from its events, and how it stands is asked for whenever that may change.

import { get, path, post, withQuery } from "./api.js";
import { approvalList } from "./approvals.js";
import { composer } from "./composer.js";
import { h, patch } from "./dom.js";
import { showHit } from "./found.js";
import { icon } from "./icons.js";
import { chooseModel, raiseCap } from "./models.js";
import { actions, formDialog, threadLink, titleOf } from "./parts.js";
import { railSections } from "./rail.js";
import { title, tools, underWay } from "./standing.js";
import { refresh } from "./state.js";
import { follow } from "./stream.js";
import { Transcript } from "./transcript.js";
import { readAloud, readAloudSwitch } from "./voice.js";

const TAIL = 200; // entries
const NEAR_END = 60; // pixels
const CHANGES = ["live", "input", "ask", "answer", "resumed", "parked", "turn_end", "gone"];

export function thread(agent, id, query) {
  const act = actions();
  const approvals = approvalList(id);
  const [head, rail] = [h("header.thread-head"), h("aside.rail")];
  const [earlier, holder, status] = [h(".earlier"), h("div"), h(".flow")];
  const column = h(".column", earlier, holder, approvals.node, status);
  const scroller = h(".scroller", { tabindex: 0, role: "region", "aria-label": "Transcript", onscroll }, column);
  const latest = h("button.latest", { hidden: true, onclick: toEnd }, icon("down"), "Latest");
  const [heading, buttons] = [h(".stack"), h(".tools")];
  head.append(heading, h(".tools", buttons, readAloudSwitch()));
  const box = composer(`Message ${agent}`, () => agent, id, sent);
  const writing = h("footer.dock", latest, act.problem, box.node);
  let wantedStep = /^\d+$/.test(query.get("step")) ? Number(query.get("step")) : null;
  let pinned = true;
  let scrolledTo = 0;
  let transcript, following, known;

  const route = (kind, action) => withQuery(`/${kind}${path`/threads/${id}/${action}`}`, { agent });
  const does = {
    // The stream can bring up Resume before the interrupt is answered, and a click on that must count.
    interrupt: () => act(() => post(route("v1", "interrupt")).then(refresh), "interrupt"),
    resume: () => act(() => raiseCap(agent, id)),
    retry: () => chooseModel(agent, id, { retry: true }),
    switchModel: () => chooseModel(agent, id, { chosen: refresh }),
    toggleRail: () => node.classList.toggle("with-rail"),
    withdraw: (input) =>
      act(async () => {
        box.restore((await post(route("internal", "withdraw"), { input_id: input })).text);
        await refresh();
      }, input),
    fork(step) {
      const part = step ? `up to the end of step ${step}` : "as it is now";
      const what = h("p", `This opens a copy of the thread ${part}. The original stays, and no file is taken back.`);
      formDialog(step ? `Fork after step ${step}?` : "Fork this thread?", "Fork", what, async () => {
        location.hash = threadLink(agent, (await post(route("internal", "fork"), { step })).thread_id);
      });
    },
  };

  function sent() {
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
    const fresh = new Transcript(agent, id, does.fork);
    follow(agent, id, tail, following.signal, (events) => {
      fresh.take(events);
      const answers = events.filter(({ type, status }) => type === "turn_end" && status === "completed");
      if (fresh === transcript) answers.forEach(({ text }) => readAloud(text)); // never those that were there before
      if (fresh !== transcript && events.some(({ type }) => type === "live")) reveal(fresh, tail);
      if (fresh !== transcript) return;
      const unparked = known?.now.code === "parked" && events.some(({ type }) => type === "reply");
      if (unparked || events.some(({ type }) => CHANGES.includes(type))) refresh();
      if (known && events.some((event) => event.seq)) draw(known);
    });
  }

  function reveal(fresh, tail) {
    const partial = fresh.firstSeq > 1;
    if (partial && wantedStep !== null && fresh.firstStep >= wantedStep) return open(tail * 4);
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    holder.replaceChildren((transcript = fresh).node);
    const onclick = () => ((pinned = false), open(tail * 4));
    if (!partial && earlier.contains(document.activeElement)) scroller.focus();
    patch(earlier, partial && h("button.centred", { onclick }, "Show earlier steps"));
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
    if (wantedStep !== null && showHit(fresh.node, wantedStep, query.get("q") ?? "", following.signal)) pinned = false;
    else if (pinned) toEnd();
    wantedStep = null;
  }

  async function load() {
    const [now, details, children] = await Promise.all([
      get(path`/v1/threads/${id}`, { agent }),
      get(route("internal", "details")),
      get("/internal/threads", { agent, parent: id }),
    ]);
    if (!following) open(TAIL);
    return { now, details, children: children.threads };
  }

  function draw(loaded) {
    known = loaded;
    const { now, details } = loaded;
    page.title = titleOf(now);
    details.queue = details.queue.filter((input) => !transcript?.inputs.has(input.id));
    patch(heading, title(loaded));
    patch(buttons, tools(loaded, does));
    approvals.show(now.approvals);
    box.show(now);
    patch(status, underWay(loaded, transcript?.todos ?? [], does));
    patch(rail, railSections(loaded, transcript, does.switchModel));
  }

  function close() {
    following ??= new AbortController(); // so that a load under way opens no stream
    following.abort();
    growth.disconnect();
  }
  const node = h(".thread", head, h(".talk", scroller, writing), rail);
  box.takeFilesFrom(node);
  const page = { title: "Thread", agent, node, load, draw, close, focus: scroller };
  return page;
}
