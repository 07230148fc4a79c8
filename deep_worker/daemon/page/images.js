// The images of inputs and results. They need the session, which an `img` cannot send, so they are drawn on a canvas.

import { ApiError, path, request, withQuery } from "./api.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { oneLine } from "./text.js";

const loaders = new WeakMap();
const nearView = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearView.unobserve(target);
    loaders.get(target)();
  }
});

/** The named files of the entry `seq`. Each is a name at first, and an image is fetched once it comes into view. */
export function fileList(agent, id, seq, names) {
  const figure = (name, index) => {
    const node = h("figure", h("figcaption.small.muted", icon("attach"), h("span.clip", oneLine(name))));
    const url = withQuery(path`/internal/threads/${id}/image`, { agent, seq, index });
    loaders.set(node, () => show(node, url, oneLine(name)));
    nearView.observe(node);
    return node;
  };
  return names.length > 0 && h(".files", names.map(figure));
}

async function show(figure, url, name) {
  try {
    const response = await request(url);
    if (response.status === 204) return; // the file is text
    const bitmap = await createImageBitmap(await response.blob());
    const canvas = h("canvas", { width: bitmap.width, height: bitmap.height, role: "img", "aria-label": name });
    canvas.getContext("bitmaprenderer").transferFromImageBitmap(bitmap);
    const onclick = () => (button.ariaPressed = figure.classList.toggle("large"));
    const button = h("button", { title: "Enlarge", "aria-pressed": "false", onclick }, canvas);
    figure.prepend(button);
  } catch (error) {
    figure.firstChild.append(error instanceof ApiError ? "(not loaded)" : "(cannot be shown)");
  }
}
