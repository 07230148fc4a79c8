// Opening a search hit: its words are marked, what hides them is unfolded, and they are brought into view.

import { h } from "./dom.js";

const MAX_MARKS = 200;
const BY_HAND = ["wheel", "pointerdown", "keydown", "touchstart"];

/** Returns false if the transcript has nothing of that step. It holds the hit in view until the reader moves. */
export function showHit(transcript, step, query, signal) {
  const places = placesOf(transcript, step);
  if (!places.length) return false;
  const pattern = patternOf(query);
  const moved = new AbortController();
  const until = { signal: AbortSignal.any([signal, moved.signal]), passive: true };

  function centre() {
    const best = mostMarked(places);
    const place = places.find((each) => each.contains(best)) ?? places.find(isStep) ?? places.at(-1);
    for (const each of places) each.classList.toggle("found", each === place);
    if (!until.signal.aborted) (best ?? place).scrollIntoView({ block: best ? "center" : "start" });
  }
  function markAll() {
    if (pattern) for (const place of places) mark(place, pattern);
    centre();
  }
  // Replies are formatted and images arrive later, which drops marks and moves all that is below.
  const growth = new ResizeObserver(centre);
  growth.observe(transcript);
  until.signal.addEventListener("abort", () => growth.disconnect());
  for (const type of BY_HAND) addEventListener(type, () => moved.abort(), until);
  for (const place of places) place.addEventListener("formatted", markAll);
  if (pattern) places.forEach((place) => unfoldMatches(place, pattern));
  markAll();
  return true;
}

const isStep = (node) => node.matches(".step");

/** Search counts an input with the step after it, and a summary with the step before. */
function placesOf(transcript, step) {
  let reached = null;
  const entries = [...transcript.querySelectorAll(".entries > *")];
  const first = Number(entries.find(isStep)?.dataset.step ?? step);
  return entries.filter((node) => {
    if (isStep(node)) reached = Number(node.dataset.step);
    const before = reached ?? first - 1;
    if (node.matches(".input")) return before + 1 === step;
    return isStep(node) ? reached === step : node.matches(".note") && [before, before + 1].includes(step);
  });
}

/** The index holds stems, so "running" also finds "runs". A word is marked whole if it starts with the stem. */
function patternOf(query) {
  const words = query.toLowerCase().match(/[\p{L}\p{N}\p{M}]+/gu) ?? [];
  const stem = (word) => word.replace(/(?<=.{3})(?:ing|ed|ies|es|s|y|e)$/, "").replace(/(?<=..)(\p{L})\1$/u, "$1");
  const form = (word) => {
    if (/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u.test(word)) return word; // written without spaces
    return `(?<![\\p{L}\\p{N}])${word.length < 3 ? `${word}(?![\\p{L}\\p{N}])` : `${stem(word)}\\p{L}*`}`;
  };
  return words.length ? new RegExp(`(${words.slice(0, 50).map(form).join("|")})`, "iu") : null;
}

function unfoldMatches(place, pattern) {
  for (const fold of [place, ...place.querySelectorAll("details")].filter((node) => node.matches("details"))) {
    fold.dispatchEvent(new Event("toggle")); // which builds its body
    fold.open = [...fold.children].slice(1).some((part) => textsIn(part).some(({ data }) => pattern.test(data)));
  }
}

function textsIn(node) {
  const [walker, texts] = [document.createTreeWalker(node, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) texts.push(walker.currentNode);
  return texts;
}

function mark(place, pattern) {
  let left = MAX_MARKS;
  for (const text of textsIn(place)) {
    if (left <= 0 || text.parentElement.closest("mark, button, summary, time") || !pattern.test(text.data)) continue;
    const parts = text.data.split(pattern);
    const marked = parts.slice(0, 2 * left).map((part, at) => (at % 2 ? h("mark", part) : part));
    text.replaceWith(...marked, parts.slice(2 * left).join(""));
    left -= (parts.length - 1) / 2;
  }
}

/** The first mark of the block that holds the most different words, taking the rarest word there. */
function mostMarked(places) {
  const marks = places.flatMap((place) => [...place.querySelectorAll("mark")]);
  const wordOf = (node) => node.textContent.toLowerCase();
  const variety = (group) => new Set(group.map(wordOf)).size;
  const [best] = [...Map.groupBy(marks, (node) => node.parentNode).values()].sort((a, b) => variety(b) - variety(a));
  return best && [...Map.groupBy(best, wordOf).values()].sort((a, b) => a.length - b.length)[0][0];
}
