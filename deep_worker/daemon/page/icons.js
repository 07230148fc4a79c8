// Line icons on a 16 by 16 grid.

const CIRCLE = "M8 1.75a6.25 6.25 0 1 0 0 12.5A6.25 6.25 0 0 0 8 1.75Z";
const PATHS = {
  overview: "M2.5 2.5h4v5h-4ZM9.5 2.5h4v2.5h-4ZM9.5 8h4v5.5h-4ZM2.5 10.5h4v3h-4Z",
  inbox: "M2 9l1.8-6h8.4L14 9v4H2ZM2 9h3.5l1 1.75h3l1-1.75H14",
  threads: "M2.5 3h11v8h-6l-3 2.5V11h-2Z",
  schedules: `${CIRCLE}M8 4.75V8l2.25 1.5`,
  spend: "M3 13.5V9M6.33 13.5V5.5M9.67 13.5V7.5M13 13.5v-11",
  agents: "M3 5.5h10v8H3ZM8 5.5v-3M6 8.75v1M10 8.75v1",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9ZM10.5 10.5l3 3",
  plus: "M8 3v10M3 8h10",
  check: "M3.5 8.5l3 3 6-7",
  cross: "M4 4l8 8M12 4l-8 8",
  copy: "M5.5 5.5h8v8h-8ZM10.5 5.5v-3h-8v8h3",
  fork: "M8 14V9L3.5 5V2.5M8 9l4.5-4V2.5",
  stop: "M4 4h8v8H4Z",
  microphone: "M6 3.75a2 2 0 0 1 4 0V7.5a2 2 0 0 1-4 0ZM3.5 7.5a4.5 4.5 0 0 0 9 0M8 12v2.25",
  speaker: "M2 6h2.5L8 3v10l-3.5-3H2ZM10.5 6a2.8 2.8 0 0 1 0 4M12.5 4a5.6 5.6 0 0 1 0 8",
  play: "M5 3l8 5-8 5Z",
  send: "M8 13V3M3.5 7.5 8 3l4.5 4.5",
  down: "M8 3v10M3.5 8.5 8 13l4.5-4.5",
  child: "M4 3v6.5h8.5M10 7l2.5 2.5L10 12",
  theme: `${CIRCLE}M8 2v12M8 5.5l3-2.5M8 9l5.3-4.3M8 12.5l6-5`,
  keys: "M1.5 4h13v8h-13ZM5.5 9.5h5M4.25 6.75h.01M6.75 6.75h.01M9.25 6.75h.01M11.75 6.75h.01",
  leave: "M6.5 2.5H3v11h3.5M7 8h6.5M11 5.5 13.5 8 11 10.5",
  details: "M2 3h12v10H2ZM10 3v10",
  attach: "M13 7.5 8 12.5a3.2 3.2 0 0 1-4.5-4.5L9 2.6a2.1 2.1 0 0 1 3 3L6.7 10.8a1 1 0 0 1-1.5-1.5L10 4.5",
  changes: "M8 2.5v7M4.5 6h7M4.5 13h7",
  circle: CIRCLE,
  doing: `${CIRCLE}M8 6.75a1.25 1.25 0 1 0 0 2.5 1.25 1.25 0 0 0 0-2.5Z`,
  done: `${CIRCLE}M5.5 8.25l1.75 1.75 3.25-3.75`,
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("class", "icon");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
