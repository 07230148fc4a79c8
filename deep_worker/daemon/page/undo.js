// The dialogs of Undo, Redo and Merge. Each shows what will happen, and the daemon then does that or nothing.

import { ApiError, post } from "./api.js";
import { lineCounts } from "./diff.js";
import { h, patch } from "./dom.js";
import { counted } from "./format.js";
import { actions, openDialog, warnings } from "./parts.js";
import { refresh } from "./state.js";
import { exact, message } from "./text.js";

const FATES = { added: "Comes back", modified: "Is changed", deleted: "Is deleted" };

/**
 * `view(preview, redraw)` returns a function that gives `{content, label, ready, choices}`; without a label there is
 * nothing to do. `done(report)` gets the result.
 */
function confirmFirst({ title, address, asked = {}, view, done }) {
  const [act, body, footer] = [actions(), h(".preview", h("p.muted", "Working out what would happen…")), h("footer")];
  const dialog = openDialog(title, body, act.problem, footer);
  const close = (label) => h("button", { key: "close", onclick: () => dialog.close() }, label);
  let current, seen;

  async function look() {
    try {
      const preview = await post(address, asked);
      [seen, current] = [preview.seen, view(preview, draw)];
      draw();
    } catch (error) {
      patch(body);
      patch(footer, close("Close"), h("button", { key: "again", onclick: () => act(look) }, "Try again"));
      throw error;
    }
  }
  async function confirm() {
    try {
      const report = await post(address, { ...asked, ...current().choices, seen });
      const stops = report.conflicts?.map(({ path, reason }) => `${path}: ${reason}`).join("; ");
      if (stops) throw new ApiError(409, `Nothing was changed. ${stops}.`);
      dialog.close();
      done(report);
      refresh();
    } catch (error) {
      if (error.status === 409) await look();
      throw error;
    }
  }
  function draw() {
    const { content, label, ready = true } = current();
    const go = label && h("button.primary", { key: "go", disabled: !ready, onclick: () => act(confirm) }, label);
    patch(body, content);
    patch(footer, close(label ? "Cancel" : "Close"), go);
  }
  act(look);
}

/** `verb` is "Undo" or "Redo". Without `to`, an undo takes the last turn that has changes left. */
export function reverse({ verb, title, address, to, note, done }) {
  const [does, did] = verb === "Redo" ? ["brings", "Redone"] : ["takes", "Undone"];
  function view(preview, redraw) {
    const obstacles = new Map(preview.conflicts.map((each) => [each.path, each]));
    const files = new Map(preview.files.map((file) => [file.path, file]));
    const paths = [...new Set([...obstacles.keys(), ...files.keys()])];
    const chosen = new Map(paths.map((path) => [path, obstacles.has(path) ? null : verb]));
    const having = (choice) => paths.filter((path) => chosen.get(path) === choice);
    const choose = (some, choice) => () => (some.forEach((path) => chosen.set(path, choice)), redraw());
    const unsure = preview.conflicts.filter((each) => each.unsure).map((each) => each.path);

    function row(path) {
      const [file, obstacle] = [files.get(path), obstacles.get(path)];
      const option = (choice) =>
        h("button", { "aria-pressed": String(chosen.get(path) === choice), onclick: choose([path], choice) }, choice);
      const fate = chosen.get(path) === "Keep" ? "Stays as it is" : file && FATES[file.status];
      const why = obstacle && `${obstacle.unsure ? "May be someone else's" : "Conflict"}: ${obstacle.reason}.`;
      return h(
        ".row",
        { key: path, role: "group", "aria-label": path },
        h(
          "span.stack",
          h("span.path", exact(path)),
          why && h(`span.small${obstacle.unsure ? ".unsure" : ".minus"}`, why),
          fate && h("span.facts.muted.small", fate, chosen.get(path) !== "Keep" && lineCounts(file)),
        ),
        h("span.choice", obstacle?.unsure !== false && option(verb), option("Keep")),
      );
    }
    return () => {
      const [open, taken, keep] = [having(null).length, having(verb).length, having("Keep")];
      const range = preview.step ? `after step ${preview.step}` : "from its start";
      const lead = `This ${does} back the thread's changes ${range}. Your own edits stay.`;
      const bulk = obstacles.size > 1 && [
        h("button", { onclick: choose([...obstacles.keys()], "Keep") }, `Keep all ${obstacles.size} in question`),
        unsure.length > 0 && h("button", { onclick: choose(unsure, verb) }, `${verb} ${unsure.length} unsure`),
      ];
      const content = [
        h("p", paths.length ? lead : "No file would change."),
        warnings([...preview.warnings, ...(note && paths.length ? [note] : [])]),
        bulk && h(".options", bulk),
        paths.length > 0 && h(".card.list", paths.map(row)),
      ];
      const work = taken ? `${verb} ${counted(taken, "file")}` : `Keep ${counted(keep.length, "file")}`;
      // Changes that cancel out are still taken back, or no undo would ever get past their turn.
      const idle = verb === "Undo" && preview.step > 0 && "Pass over this turn";
      const label = open ? `Choose for ${counted(open, "file")}` : paths.length ? work : idle;
      return { content, label, ready: !open, choices: { keep, undo_unsure: true } };
    };
  }
  const said = ({ files }) => done(`${did}: ${counted(files.length, "file")} changed.`);
  confirmFirst({ title, address, asked: to == null ? {} : { to }, view, done: said });
}

export function merge({ address, done }) {
  function view({ files, branch, checkout }) {
    const into = [h("code", exact(branch)), " in ", h("code", exact(checkout))];
    const content = files.length
      ? [
          h("p", "This commits all of the thread's work, and merges it into ", into, ". Your other changes stay."),
          h(".card.list", files.map((path) => h(".row", h("span.path", exact(path))))),
        ]
      : h("p", "There is nothing to merge: ", into, " has all of this work.");
    return () => ({ content, label: files.length > 0 && `Merge ${counted(files.length, "file")}` });
  }
  function said({ files, branch, commit, left }) {
    const rest = left ? ` The worktree still holds ${left}.` : "";
    done(message(`Merged ${counted(files.length, "file")} into \`${branch}\`, as \`${commit?.slice(0, 12)}\`.${rest}`));
  }
  confirmFirst({ title: "Merge the worktree", address, view, done: said });
}
