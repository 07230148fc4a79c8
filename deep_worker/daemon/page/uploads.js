// The files that go with a message. They are read in the browser, so a name never points at the daemon's machine.

import { ApiError } from "./api.js";
import { h, patch } from "./dom.js";
import { iconButton } from "./parts.js";
import { oneLine } from "./text.js";

const MAX_FILES = 20;
const MAX_MB = 11; // as base64, they must fit in a request of 16 MB

/** Files come from the button, or are pasted into or dropped on a node given to `takeFrom`. */
export function uploads(changed, refused) {
  let files = [];
  const node = h("ul.uploads", { "aria-label": "Attached files" });
  const chooser = h("input", { type: "file", multiple: true, hidden: true, onchange: chosen });
  const button = iconButton(".quiet", "attach", "Attach files", () => chooser.click());

  function set(wanted) {
    files = wanted;
    const remove = (file) => iconButton(".quiet", "cross", `Remove ${oneLine(file.name)}`, () => drop([file]));
    patch(node, files.map((file) => h("li", h("span.clip", oneLine(file.name)), remove(file))));
    changed();
  }
  const drop = (gone) => set(files.filter((file) => !gone.includes(file)));

  function add(more) {
    const all = [...files, ...more];
    if (all.length > MAX_FILES) return refused(`A message takes at most ${MAX_FILES} files. Send the rest in another.`);
    if (all.reduce((sum, file) => sum + file.size, 0) > MAX_MB * 1e6) {
      return refused(`The files of a message may take ${MAX_MB} MB together. Attach fewer or smaller ones.`);
    }
    set(all);
  }
  function chosen() {
    add(chooser.files);
    chooser.value = ""; // so that the same file can be chosen again
  }

  function takeFrom(place) {
    const hasFiles = (event) => event.dataTransfer.types.includes("Files");
    place.addEventListener("paste", (event) => {
      // Office programs put a picture of the copied text beside the text itself.
      const { files: pasted, types } = event.clipboardData;
      if (!pasted.length || (types.includes("text/plain") && types.includes("text/html"))) return;
      event.preventDefault();
      add(pasted);
    });
    place.addEventListener("dragover", (event) => hasFiles(event) && event.preventDefault());
    place.addEventListener("drop", (event) => {
      if (!hasFiles(event)) return;
      event.preventDefault();
      add(event.dataTransfer.files);
    });
  }
  return { node, button: [button, chooser], takeFrom, drop, files: () => files };
}

/** A file as the daemon takes it. */
export function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, base64: reader.result.split(";base64,")[1] ?? "" });
    reader.onerror = () => reject(new ApiError(400, `${file.name} is a folder, or has changed. Attach a file anew.`));
    reader.readAsDataURL(file);
  });
}
