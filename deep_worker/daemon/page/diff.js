// One changed file: a card whose diff is fetched when it comes near the view, and drawn in one column or two.

import { ApiError } from "./api.js";
import { h, patch } from "./dom.js";
import { counted } from "./format.js";
import { exact, message } from "./text.js";

const FIRST_ROWS = 400;
const MORE_ROWS = 5000;
const BLOCK_ROWS = 100; // the browser lays out only the blocks in view
const KINDS = { "+": ".added", "-": ".removed", " ": "" };
const WORDS = /[\p{L}\p{N}_]+|\s+|./gsu;

export function statusMark({ status }) {
  const props = { "data-change": status, title: status, role: "img", "aria-label": status };
  return h("span.change-mark", props, status[0].toUpperCase());
}

export function lineCounts({ added, removed }) {
  const count = (selector, sign, lines) => lines > 0 && h(selector, sign + lines.toLocaleString("en"));
  return h("span.counts", count("span.plus", "+", added), count("span.minus", "−", removed));
}

/** `fetchRows(start, limit)` asks the daemon, and `isSplit()` tells whether to draw two columns. */
export function fileCard(file, link, fetchRows, isSplit) {
  const body = h(".rows", { style: { "--rows": Math.min(file.added + file.removed + 4, FIRST_ROWS) } });
  const foot = h("footer");
  const pages = [];
  let fetched = 0;
  let busy;

  async function more() {
    if (busy) return;
    busy = true;
    try {
      const limit = fetched ? MORE_ROWS : FIRST_ROWS;
      const { rows, total, notes } = await fetchRows(fetched, limit);
      const left = total - (fetched += limit);
      pages.push(rows);
      body.append(blocks(rows, isSplit()));
      const label = `Show more (${counted(left, "line")} left)`;
      const said = notes.join(" ") || (!total && "No lines have changed.");
      patch(foot, said && h("span.muted", said), left > 0 && h("button.quiet", { onclick: more }, label));
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      patch(foot, h("span.minus", message(error.message)), h("button.quiet", { onclick: more }, "Try again"));
    } finally {
      busy = false;
      body.style.setProperty("--rows", 0);
    }
  }
  const steps = `${file.steps.length > 1 ? "Steps" : "Step"} ${file.steps.slice(0, 3).join(", ")}`;
  const node = h(
    "details.card.file",
    { open: true },
    h(
      "summary",
      statusMark(file),
      h("h2", exact(file.path)),
      lineCounts(file),
      h("a.more", { href: link }, steps, file.steps.length > 3 && "…"),
    ),
    file.doubt && h("p.warning", `This change may be someone else's: ${file.doubt}.`),
    body,
    foot,
  );
  return {
    node,
    load: () => pages.length || more(),
    redraw: () => body.replaceChildren(...pages.map((rows) => blocks(rows, isSplit()))),
  };
}

/** A file that is new or gone has only one side, and gets the whole width. */
function blocks(rows, split) {
  const twoSided = rows.some((row) => row[1]) && rows.some((row) => row[2]);
  const lines = runs(rows).flatMap(split && twoSided ? sideBySide : inOneColumn);
  const all = new DocumentFragment();
  for (let at = 0; at < lines.length; at += BLOCK_ROWS) {
    const own = lines.slice(at, at + BLOCK_ROWS);
    all.append(h(".block", { style: { "--rows": own.length } }, own));
  }
  return all;
}

/** Group the rows into `{head}`, `{same}`, and `{removed, added}` for lines that replace each other. */
function runs(rows) {
  const all = [];
  let line;
  for (const [sign, old, now, text] of rows) {
    if (sign === "\\" && line) {
      line.remarks.push(text);
    } else if (!(sign in KINDS)) {
      all.push({ head: text });
    } else {
      line = { sign, old, now, text, remarks: [] };
      if (sign === " ") all.push({ same: line });
      else if (!all.at(-1)?.added) all.push({ removed: [], added: [] });
      if (sign !== " ") all.at(-1)[sign === "+" ? "added" : "removed"].push(line);
    }
  }
  for (const { removed, added } of all) {
    removed?.slice(0, added.length).forEach((line, place) => compare(line, added[place]));
  }
  return all;
}

/** Cut two similar lines into the start that they share, the words that differ, and the end that they share. */
function compare(...pair) {
  const [old, now] = pair.map((line) => line.text.match(WORDS) ?? []);
  const shorter = Math.min(old.length, now.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === now[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === now.at(-1 - end)) end++;
  const cut = (words) => [0, start, words.length - end].map((at, n, all) => words.slice(at, all[n + 1]).join(""));
  const [before, after] = [cut(old), cut(now)];
  const shared = (before[0] + before[2]).trim().length;
  if (shared * 4 > Math.max(before[1].length, after[1].length)) [pair[0].parts, pair[1].parts] = [before, after];
}

function code({ sign, text, parts, remarks }) {
  // The CR of a CRLF file is spelt out only where it is part of what differs.
  const [start, changed, end] = parts ?? ["", "", text];
  return h(
    `span.code${KINDS[sign]}`,
    { "data-sign": sign },
    exact(start),
    changed && h(sign === "+" ? "ins" : "del", exact(changed)),
    exact(end.replace(/\r$/, "")),
    remarks.map((remark) => h("span.footnote", remark)),
  );
}

// Numbers and signs are drawn by the stylesheet, so that copying takes only the code.
const gutter = (line, number) => h(`span.line-number${KINDS[line.sign]}`, { "data-number": number });
const hunkHead = (text) => h(".hunk-head", exact(text.replace(/\r$/, "")));

function inOneColumn({ head, same, removed, added }) {
  if (head) return hunkHead(head);
  const row = (line) => h(".one", gutter(line, line.old), gutter(line, line.now), code(line));
  return (same ? [same] : [...removed, ...added]).map(row);
}

function sideBySide({ head, same, removed = [same], added = [same] }) {
  if (head) return hunkHead(head);
  const side = (line, number) => (line ? [gutter(line, line[number]), code(line)] : h("span.gap"));
  const length = Math.max(removed.length, added.length);
  return Array.from({ length }, (_, place) => h(".two", side(removed[place], "old"), side(added[place], "now")));
}
