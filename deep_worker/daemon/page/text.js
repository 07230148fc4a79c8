// Text from models and tools, in a form that cannot mislead the eye.

import { h } from "./dom.js";

// Controls but for tab and newline, the marks that reorder a line, and whatever else takes no room.
const UNSEEN = /((?![\t\n])[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]|(?! )\p{Zs})/u;
const NOISE = /\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const DIFF_LINES = { "+": ".added", "-": ".removed", "@": ".hunk" };

/** For reading: without terminal colours, controls and reordering marks. */
export const plain = (text) => text.replace(NOISE, "");

export const oneLine = (text) => plain(text.slice(0, 400)).replace(/\s+/g, " ").trim();

/** For judging: every character, with the invisible ones spelt out. */
export function exact(text) {
  const spelt = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return text.split(UNSEEN).map((part, place) => (place % 2 ? h("span.unseen", spelt(part)) : part));
}

/** One of the daemon's messages, which put commands in backticks or after a last colon. */
export function message(text) {
  const marked = plain(text).replace(/: ((?:dwcli|deep-worker) [^`\n]*)$/, ": `$1`");
  return marked.split(/`([^`]+)`/).map((part, place) => (place % 2 ? command(part) : part));
}

/** A line never breaks at the hyphens of a flag or of the command's name. */
const command = (text) => h("code", text.split(/(--[\w-]+|^deep-worker)/).map((part, place) => (place % 2 ? h("span.flag", part) : part)));

export function diffLines(diff) {
  const lines = diff.replace(/\n$/, "").split("\n");
  return lines[0].startsWith("--- ") ? lines.slice(2) : lines; // the call names the file
}

export function diffView(lines) {
  return h("pre.diff", lines.map((line) => h(`span.line${DIFF_LINES[line[0]] ?? ""}`, exact(line), "\n")));
}

/** A call's arguments, whole. */
export function argumentList(entries) {
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  return h("dl.arguments", entries.map(([name, value]) => [h("dt", exact(name)), h("dd", exact(shown(value)))]));
}
