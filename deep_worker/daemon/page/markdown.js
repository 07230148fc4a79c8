// Markdown as nodes. The daemon parses, and answers with trees of `[tag, attributes, ...children]` and strings.

import { ApiError, post } from "./api.js";
import { h, patch } from "./dom.js";
import { icon } from "./icons.js";
import { plain } from "./text.js";

const MAX_CHARS = 500_000; // of a text, and of a batch
const MAX_TEXTS = 200;
const KEPT_CHARS = 4_000_000;
const RECENT_TEXTS = 8;
const PAUSE_MS = 250;
const RETRY_MS = 3000;
const COPIED_MS = 1500;
const TAGS = new Set("p blockquote ul ol li hr thead tbody tr th td strong em code span".split(" "));
const HEADINGS = { h1: "h2", h2: "h3", h3: "h4", h4: "h5", h5: "h6", h6: "h6" }; // the page has the one h1
const PLAIN_WORDS = /^[^\n*_`~[\]<>|\\&#]*/;

const trees = new Map(); // by text, oldest first; null for a text that the daemon will not parse
const waiting = new Set();
let latest = []; // the texts parsed last, of which a reply under way is a continuation
let keptChars = 0;
let working = false;
let unreachable = false;

/** Returns a node at once. It is formatted once it is in the page, and then sends a bubbling "formatted" event. */
export function markdown(text) {
  const source = plain(text).toWellFormed();
  return h("markdown-text", { source }, draw(source));
}

// `patch` keeps an old node and drops the fresh one, so only a node in the page knows which text is still wanted.
customElements.define(
  "markdown-text",
  class extends HTMLElement {
    static observedAttributes = ["source"];
    connectedCallback() {
      want(this);
    }
    attributeChangedCallback() {
      if (this.isConnected) want(this);
    }
  },
);

const sourceOf = (node) => node.getAttribute("source");
const isSettled = (text) => trees.has(text) || text.length > MAX_CHARS;

function want(node) {
  waiting.add(node);
  if (working) return;
  working = true;
  queueMicrotask(() => work().finally(() => (working = false)));
}

/** One request at a time, with a pause after each, so that a reply under way costs a few a second at most. */
async function work() {
  for (let texts; (texts = nextBatch()).length; ) {
    const began = performance.now();
    await parse(texts);
    for (const node of waiting) redraw(node);
    const pause = unreachable ? RETRY_MS : Math.max(PAUSE_MS, 2 * (performance.now() - began));
    await new Promise((wake) => setTimeout(wake, pause));
  }
}

function nextBatch() {
  const texts = new Set();
  let chars = 0;
  for (const node of [...waiting].reverse()) { // the reader starts at the end
    const text = sourceOf(node);
    if (!node.isConnected) waiting.delete(node);
    else if (isSettled(text)) redraw(node);
    else if (texts.size < MAX_TEXTS && chars + text.length <= MAX_CHARS) {
      texts.add(text);
      chars += text.length;
    }
  }
  return [...texts];
}

async function parse(texts) {
  try {
    (await post("/internal/markdown", { texts })).trees.forEach((tree, place) => keep(texts[place], tree));
    latest = [...texts, ...latest.slice(0, RECENT_TEXTS)];
    unreachable = false;
  } catch (error) {
    unreachable = true; // the regular refresh tells the user what is wrong
    if (!(error instanceof ApiError)) console.warn(error);
  }
}

function keep(text, tree) {
  trees.set(text, tree);
  keptChars += text.length;
  for (const oldest of trees.keys()) {
    if (keptChars <= KEPT_CHARS) break;
    trees.delete(oldest);
    keptChars -= oldest.length;
  }
}

function redraw(node) {
  const text = sourceOf(node);
  const settled = isSettled(text);
  if (settled) waiting.delete(node);
  if (settled && node.drawn === text) return;
  node.drawn = settled ? text : null;
  patch(node, draw(text));
  if (settled) node.dispatchEvent(new Event("formatted", { bubbles: true }));
}

function draw(text) {
  if (isSettled(text)) return trees.get(text)?.map(block) ?? h("p.unformatted", text);
  const start = latest.filter((known) => text.startsWith(known)).sort((a, b) => b.length - a.length)[0];
  if (!start) return h(unreachable ? "p.unformatted" : "p.unformatted.awaited", text);
  if (!trees.get(start)) return h("p.unformatted", text);
  const blocks = trees.get(start).map(block);
  if (unreachable) return [blocks, h("p.unformatted", text.slice(start.length))];
  // New words join the last line at once. What may be markup waits for the parser, so that nothing jumps.
  const words = PLAIN_WORDS.exec(text.slice(start.trimEnd().length))[0];
  const last = blocks.at(-1);
  const line = last && [last, ...last.querySelectorAll("p, pre > code")].at(-1);
  if (words && line?.matches("p, code, h2, h3, h4, h5, h6")) {
    line.append(words);
    line.normalize();
  }
  return blocks;
}

/** Only the outermost nodes take their direction from their text, so a list's marks lie on the side of its words. */
function block(node) {
  const made = build(node);
  made.dir = "auto";
  return made;
}

function build(node) {
  if (typeof node === "string") return plain(node); // an entity may have spelt a control
  const [tag, attributes, ...children] = node;
  const made = element(tag, attributes, children.map(build));
  made.normalize();
  return made;
}

function element(tag, { href, start, align }, children) {
  if (tag === "pre") return h(".code-block", h("pre", h("code", children)), copyButton());
  if (tag === "table") return h(".scrolls", h("table", children));
  if (tag === "s") return h("del", children);
  if (tag === "a" && /^https?:\/\//i.test(href)) {
    return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
  }
  if (tag in HEADINGS) return h(HEADINGS[tag], children);
  const props = { start, style: align ? { "text-align": align } : {} };
  return h(TAGS.has(tag) ? tag : "span", props, children);
}

function copyButton() {
  return h("button.square.quiet.copy", { "aria-label": "Copy the code", title: "Copy", onclick: copy }, icon("copy"));
}

async function copy({ currentTarget: button }) {
  const code = button.parentNode.querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    return getSelection().selectAllChildren(code); // the browser refused, so the user's own keys must do it
  }
  patch(button, icon("check"), h("span.spoken", { role: "status" }, "Copied"));
  setTimeout(() => patch(button, icon("copy")), COPIED_MS);
}
