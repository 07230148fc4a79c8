// Keyboard shortcuts. None of them answers an approval or changes anything.

import { mayAct } from "./api.js";
import { h } from "./dom.js";
import { openDialog } from "./parts.js";

const HELP = [
  [["1", "…", "6"], "Overview, inbox, threads, schedules, spend, agents"],
  [["/"], "Search"],
  [["N"], "New thread"],
  [["M"], "Write a message in the open thread"],
  [["J", "K"], "Next and previous row, card or call"],
  [["←", "→"], "In the chart, the day before or after"],
  [["Enter"], "Send; with Shift, start a line"],
  [["Esc"], "Leave a text box, or close a dialog"],
  [["?"], "This list"],
];
const WRITING = ["N", "M", "Enter"];
const STOPS = "main :is(a.row, .schedule-row > button, .approval, article.item, .call > details:first-child > summary)";

export function showKeys() {
  const cap = (key) => (key === "…" ? key : h("kbd", key));
  const row = ([keys, meaning]) => [h("dt", keys.map(cap)), h("dd", meaning)];
  openDialog("Keyboard", h("dl.keys", HELP.filter(([[key]]) => mayAct() || !WRITING.includes(key)).map(row)));
}

function move(by) {
  const stops = [...document.querySelectorAll(STOPS)];
  const at = stops.findIndex((stop) => stop.contains(document.activeElement));
  if (at >= 0) return stops[at + by]?.focus();
  // Start from what is in view.
  const view = (document.querySelector(".scroller") ?? document.querySelector("main")).getBoundingClientRect();
  const below = stops.find((stop) => stop.getBoundingClientRect().top >= view.top);
  const above = stops.findLast((stop) => stop.getBoundingClientRect().bottom <= view.bottom);
  (by > 0 ? (below ?? above) : (above ?? below))?.focus();
}

/** `commands` has a function for each further key. */
export function listenToKeys(commands, signal) {
  const write = () => document.querySelector(".dock textarea")?.focus();
  const all = { j: () => move(1), k: () => move(-1), m: write, "?": showKeys, ...commands };
  function pressed(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    const command = all[event.key.toLowerCase()];
    if (event.target.matches("input, textarea, select")) {
      if (event.key !== "Escape") return;
      event.preventDefault(); // which would empty a search box
      event.target.parentNode.closest("[tabindex]").focus();
    } else if (command) {
      event.preventDefault();
      command();
    }
  }
  addEventListener("keydown", pressed, { signal });
}
