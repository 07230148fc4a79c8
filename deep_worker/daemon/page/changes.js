// What a thread has changed, by file and by turn, with Undo, Redo and Merge.

import { ApiError, get, path, withQuery } from "./api.js";
import { fileCard, lineCounts, statusMark } from "./diff.js";
import { h, patch } from "./dom.js";
import { counted } from "./format.js";
import { icon } from "./icons.js";
import { agentTag, badge, empty, threadLink, titleOf, warnings } from "./parts.js";
import { refresh } from "./state.js";
import { exact, oneLine } from "./text.js";
import { merge, reverse } from "./undo.js";

const SPLIT = "deep-worker-split-diffs";
const NARROW = matchMedia("(max-width: 720px)");

const folderOf = ({ path }) => path.slice(0, path.lastIndexOf("/") + 1);

export function changes(agent, id, query) {
  const route = (rest = "") => path`/internal/threads/${id}/review` + rest;
  const address = (rest) => withQuery(route(rest), { agent });
  let turn = query.get("turn") ?? "";
  let step = query.get("step"); // names the turn to open with, until that is known
  let cards = new Map(); // by all that a diff depends on, so a refresh leaves alone what is being read
  let latest;

  const near = new Set();
  let loading = false;
  const watcher = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) near[isIntersecting ? "add" : "delete"](target);
      loadNear();
    },
    { rootMargin: "600px", scrollMargin: "600px" },
  );
  /** One at a time, so that the files which a fast scroll passes are never asked for. */
  async function loadNear() {
    if (loading) return;
    loading = true;
    try {
      let card;
      while ((card = [...cards.values()].find((each) => near.has(each.node)))) {
        watcher.unobserve(card.node);
        near.delete(card.node);
        await card.load();
      }
    } finally {
      loading = false;
    }
  }

  const isSplit = () => Boolean(localStorage.getItem(SPLIT)) && !NARROW.matches;
  function switchColumns() {
    localStorage.setItem(SPLIT, isSplit() ? "" : "yes");
    cards.forEach((card) => card.redraw());
    draw(latest);
  }
  function chooseTurn(chosen) {
    turn = chosen;
    history.replaceState(history.state, "", withQuery(path`#/changes/${agent}/${id}`, { turn }));
    refresh();
  }
  function done(text) {
    patch(outcome, text);
    chooseTurn("");
  }

  const label = "Filter the files";
  const filter = h("input", { type: "search", placeholder: label, "aria-label": label, oninput: () => draw(latest) });
  const [head, outcome, notices] = [h("header.heading"), h("p.outcome-note", { role: "status" }), h(".flow")];
  const [tools, index, list] = [h(".tools"), h("nav", { "aria-label": "Changed files" }), h(".diffs")];
  const summary = h("summary");
  const contents = h("details.contents", { open: !NARROW.matches }, summary, index);
  const bar = h(".filters", { hidden: true }, h("label.search", icon("search"), filter), tools);
  const [review, nothing] = [h(".review", { hidden: true }, contents, list), h(".card", { hidden: true })];
  const node = h(".page.changes", head, outcome, notices, bar, review, nothing);

  async function load() {
    if (step) {
      const { turns } = (await get(route(), { agent })).thread;
      const own = step === "last" ? turns.at(-1) : turns.find(({ after, to }) => after < step && step <= to);
      [step, turn] = [null, String(own?.turn ?? "")];
    }
    const asked = turn;
    try {
      return { ...(await get(route(), { agent, turn: asked })), turn: asked };
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 400 && asked)) throw error;
      chooseTurn(""); // the link names a turn that there is not
      return load();
    }
  }

  function drawHead({ thread, worktree }) {
    const note = worktree?.merged && "This changes only the worktree. What was merged stays until you merge again.";
    const ask = (verb, title, to) => () =>
      reverse({ verb, title, to, note, done, address: address(`/${verb.toLowerCase()}`) });
    const own = thread.turns.find((each) => String(each.turn) === turn);
    const later = own && own !== thread.turns.at(-1) ? " and later" : "";
    const undo = own ? `Undo turn ${turn}${later}` : "Undo the last turn";
    const button = (selector, text, onclick, disabled) => h(selector, { key: text, onclick, disabled }, text);
    patch(
      head,
      h(
        "div",
        h("h1", "Changes"),
        h(
          "p.facts.muted",
          h("a.more.clip", { href: threadLink(agent, id) }, titleOf(thread)),
          agentTag(agent),
          thread.status !== "completed" && badge(thread.status),
          worktree && h("code.clip", worktree.branch),
        ),
      ),
      h(
        ".tools.acts",
        button("button", undo, ask("Undo", undo, own?.after), !thread.turns.length),
        !own && thread.turns.length > 1 && button("button", "Undo all", ask("Undo", "Undo all", 0)),
        button("button", "Redo", ask("Redo", "Take back the last undo")),
        worktree && button("button.primary", "Merge", () => merge({ address: address("/merge"), done })),
      ),
    );
  }

  function drawTools({ turns }) {
    const option = (value, text) => h("option", { key: value, value, selected: value === turn }, text);
    const named = (each) => `Turn ${each.turn}, ${counted(each.files, "file")}: ${oneLine(each.task).slice(0, 80)}`;
    const options = [option("", "All turns"), turns.map((each) => option(String(each.turn), named(each)))];
    if (turn && !turns.some((each) => String(each.turn) === turn)) options.push(option(turn, `Turn ${turn}`));
    patch(
      tools,
      h("select", { "aria-label": "Turn", onchange: (event) => chooseTurn(event.target.value) }, options),
      h("button.columns", { "aria-pressed": String(isSplit()), onclick: switchColumns }, "Side by side"),
    );
    tools.firstChild.value = turn;
  }

  function drawCards({ files, turn }) {
    const before = cards;
    cards = new Map();
    for (const file of files.toSorted((a, b) => folderOf(a).localeCompare(folderOf(b)))) {
      const key = JSON.stringify([turn, file]);
      const fetchRows = (start, limit) => get(route("/file"), { agent, turn, path: file.path, start, limit });
      const link = threadLink(agent, id, { step: file.steps[0] });
      cards.set(key, before.get(key) ?? { file, ...fileCard(file, link, fetchRows, isSplit) });
      if (!before.has(key)) watcher.observe(cards.get(key).node);
    }
    for (const [key, { node }] of before) {
      if (cards.has(key)) continue;
      watcher.unobserve(node);
      near.delete(node);
      node.remove();
    }
    let next = list.firstChild;
    for (const { node } of cards.values()) {
      if (node === next) next = next.nextSibling;
      else list.insertBefore(node, next);
    }
  }

  function drawIndex() {
    const wanted = filter.value.trim().toLowerCase();
    for (const { file, node } of cards.values()) node.hidden = !file.path.toLowerCase().includes(wanted);
    const shown = [...cards.values()].filter((card) => !card.node.hidden);
    const sum = (side) => shown.reduce((total, { file }) => total + file[side], 0);
    function entry(card) {
      const { file, node } = card;
      function onclick() {
        card.load(); // before its neighbours
        node.open = true;
        node.scrollIntoView();
        node.firstChild.focus({ preventScroll: true });
      }
      const name = h("span.clip", exact(file.path.slice(folderOf(file).length)));
      return h("button.quiet", { key: file.path, title: file.path, onclick }, statusMark(file), name, lineCounts(file));
    }
    const folders = [...Map.groupBy(shown, (card) => folderOf(card.file))];
    const amount = (wanted ? `${shown.length} of ` : "") + counted(cards.size, "file");
    patch(summary, h("strong", amount), lineCounts({ added: sum("added"), removed: sum("removed") }));
    patch(index, folders.map(([folder, own]) => [folder && h("p.muted.small", exact(folder)), own.map(entry)]));
  }

  function draw(loaded) {
    latest = loaded;
    drawHead(loaded);
    drawTools(loaded.thread);
    drawCards(loaded);
    drawIndex();
    // A file's own card says that it is left out.
    patch(notices, warnings(loaded.warnings.filter((text) => !text.endsWith("so the patch lacks it."))));
    patch(nothing, empty("changes", "No changes", "No recorded change is left here. What was undone is not shown."));
    bar.hidden = !turn && !loaded.thread.turns.length;
    review.hidden = !cards.size;
    nothing.hidden = cards.size > 0;
  }
  return { title: "Changes", agent, node, load, draw };
}
