// The frame around the pages: the sidebar, the choice of page by the address, and each refresh.

import { agents } from "./agents.js";
import { ApiError, mayAct, me, signOut } from "./api.js";
import { changes } from "./changes.js";
import { newThread } from "./composer.js";
import { h, patch } from "./dom.js";
import { icon } from "./icons.js";
import { inbox } from "./inbox.js";
import { listenToKeys, showKeys } from "./keys.js";
import { overview } from "./overview.js";
import { agentLink, agentTag, empty, iconButton, known, statusWord } from "./parts.js";
import { schedules } from "./schedules.js";
import { spend } from "./spend.js";
import { keepFresh, refresh, state } from "./state.js";
import { message } from "./text.js";
import { switchTheme } from "./theme.js";
import { thread } from "./thread.js";
import { threads } from "./threads.js";

// A page is {title, node, load(), draw(loaded)}, and may have `agent`, `focus` and `close()`.
const PAGES = { overview, inbox, threads, schedules, spend, agents };
const THREAD_PAGES = { threads: thread, changes }; // at #/PAGE/AGENT/ID
const KEPT_PLACES = 10;

/** Show the dashboard until `signal` aborts. */
export function showShell(signal) {
  const [nav, roster] = [h("nav.pages", { "aria-label": "Pages" }), h("nav.agents", { "aria-label": "Agents" })];
  const main = h("main", { tabindex: -1 });
  const banner = h("p.banner", { role: "alert" });
  const spoken = h("p.spoken", { role: "status" });
  const places = new Map(); // the pages that Back may return to, as they were left, by address
  let name, page, loaded;
  let wereRunning = []; // null while the daemon does not answer

  function navigate(event) {
    if (location.hash.startsWith("#code=")) return;
    if (event) keepPlace(event.oldURL);
    const [, where, query] = /^#?\/?([^?]*)\??(.*)/.exec(location.hash);
    const [first, agent, id] = where.split("/");
    const ofThread = id && Object.hasOwn(THREAD_PAGES, first) && THREAD_PAGES[first];
    name = ofThread ? "threads" : Object.hasOwn(PAGES, first) ? first : "overview";
    page?.close?.();
    const given = new URLSearchParams(query);
    const place = history.state && places.get(location.href); // only an entry that was drawn before has a state
    page = place?.page ?? (ofThread ? ofThread(agent, id, given) : PAGES[name](given));
    loaded = place?.loaded;
    main.replaceChildren(page.node);
    (place?.focused?.isConnected ? place.focused : (page.focus ?? main)).focus({ preventScroll: true });
    main.scrollTop = place?.scrollTop ?? 0;
    drawSidebar();
    refresh();
  }

  /** The page itself is kept, so a list is as long as it was. One that must be closed cannot be shown again. */
  function keepPlace(address) {
    places.delete(address);
    if (page.close || !loaded) return;
    const focused = main.contains(document.activeElement) ? document.activeElement : null;
    places.set(address, { page, loaded, focused, scrollTop: main.scrollTop });
    if (places.size > KEPT_PLACES) places.delete(places.keys().next().value);
  }

  function drawSidebar() {
    const waiting = state.down ? 0 : state.inbox.count;
    const link = (each) =>
      h(
        "a",
        { href: `#/${each}`, "aria-current": each === name && "page" },
        icon(each),
        h("span", each[0].toUpperCase() + each.slice(1)),
        each === "inbox" && waiting > 0 && h("span.count", waiting),
      );
    const agent = ({ name, state }) =>
      h(
        "a",
        { key: name, href: agentLink(name) },
        agentTag(name),
        h("span.state", { "data-status": known(state) }, statusWord(known(state))),
      );
    patch(nav, Object.keys(PAGES).map(link));
    patch(roster, state.agents.length > 0 && h("h2", "Agents"), state.agents.map(agent));
    patch(spoken, waiting > 0 && `${waiting} waiting in the inbox`);
    const mark = state.down ? "Offline" : waiting;
    document.title = `${mark ? `(${mark}) ` : ""}${page.title} · deep-worker`;
  }

  /** With the daemon down, what was last loaded is drawn again, so that nothing in it still claims to be at work. */
  function redraw() {
    shell.classList.toggle("down", Boolean(state.down));
    if (state.down) {
      wereRunning = null;
      patch(banner, message(state.down));
      if (loaded) page.draw(loaded.value);
    }
    drawSidebar();
  }

  async function draw(shared) {
    const asked = page;
    const [common, own] = await Promise.allSettled([shared, asked.load()]);
    if (asked !== page || signal.aborted) return;
    const error = common.reason ?? own.reason;
    if (error && !(error instanceof ApiError)) throw error;
    patch(banner, error && error.status !== 404 && message(error.message));
    if (common.reason) wereRunning = null;
    else dropOldRefusals();
    if (!error) {
      page.draw((loaded = own).value);
      if (!history.state) history.replaceState({}, "");
    } else if (error.status === 404) {
      page.close?.();
      page = { title: "Not found", load() {}, draw() {}, close() {} };
      main.replaceChildren(h(".page", empty("search", "Not found", error.message)));
    }
    redraw();
  }

  /** "The daemon does not answer" and "Agent a is stopped" must not outlast the return of either. */
  function dropOldRefusals() {
    const running = state.agents.filter((agent) => agent.state !== "stopped").map((agent) => agent.name);
    const returned = !wereRunning || running.some((each) => !wereRunning.includes(each));
    if (returned) document.querySelectorAll(".problem").forEach((problem) => patch(problem));
    wereRunning = running;
  }

  function search() {
    if (!document.getElementById("search")) {
      keepPlace(location.href);
      history.pushState(null, "", "#/threads");
      navigate();
    }
    document.getElementById("search").select();
  }
  async function start() {
    if (!state.agents.length) await refresh(); // just after a reload, they are not known yet
    if (!mayAct() || signal.aborted || document.querySelector("dialog[open]")) return;
    newThread(page.agent ?? new URLSearchParams(location.hash.split("?")[1]).get("agent"));
  }
  const sidebar = h(
    "header.sidebar",
    h("a.brand", { href: "#/overview" }, h("img", { src: "/web/logo.svg", alt: "" }), "deep-worker"),
    h("button.start.acts", { onclick: start }, icon("plus"), "New thread", h("kbd", { "aria-hidden": "true" }, "N")),
    nav,
    roster,
    me.name && h("p.me.small.muted.clip", `${me.name} · ${me.role}`),
    h(
      ".tools",
      iconButton(".quiet", "theme", "Light or dark", switchTheme),
      iconButton(".quiet", "keys", "Keyboard", showKeys),
      iconButton(".quiet", "leave", "Sign out", signOut),
    ),
  );
  const skip = h("button.skip", { onclick: () => main.focus() }, "Skip to the content");
  const shell = h(".shell", skip, sidebar, h(".content", banner, main), spoken);
  document.body.replaceChildren(shell);

  const digits = Object.keys(PAGES).map((each, place) => [place + 1, () => (location.hash = `#/${each}`)]);
  listenToKeys({ ...Object.fromEntries(digits), "/": search, n: start }, signal);
  addEventListener("hashchange", navigate, { signal });
  signal.addEventListener("abort", () => page.close?.());
  navigate();
  keepFresh(draw, redraw, signal);
}
