// Draws the console's icons, which are strokes on a grid of 16 by 16.

import { html } from "./view.js";

const STROKES = {
  overview: "M2 2v12h12M5 10l3-4 2.5 2.5L14 4",
  sandbox: "M8 1.5l5.5 3v7l-5.5 3-5.5-3v-7zM2.5 4.5L8 7.5l5.5-3M8 7.5v7",
  template: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  snapshot: "M2 5h2.5l1-2h5l1 2H14v8H2zM8 6.5a2.2 2.2 0 100 4.4 2.2 2.2 0 000-4.4",
  volume: "M3 4c0-2.5 10-2.5 10 0S3 6.5 3 4v8c0 2.5 10 2.5 10 0V4M3 8c0 2.5 10 2.5 10 0",
  credential: "M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 015 0V7M8 10v1.5",
  webhook: "M14 2L2 6.5l5 2.5 2.5 5zM14 2L7 9",
  usage: "M3 14V8M8 14V2M13 14V5.5",
  team: "M6 3a2.2 2.2 0 100 4.4A2.2 2.2 0 006 3M1.5 13.5c0-5 9-5 9 0M10.5 3.2a2.2 2.2 0 010 4M12.5 10c1.3.6 2 1.8 2 3.5",
  key: "M5 8a3 3 0 100 6 3 3 0 000-6M7.2 8.8L13.5 2.5M11.5 4.5l2 2",
  log: "M5.5 4H14M5.5 8H14M5.5 12H14M2 4h.5M2 8h.5M2 12h.5",
  worker: "M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.8h.5M4.5 11.3h.5",
  command: "M3 4l4 4-4 4M9 12h4.5",
  code: "M5.5 4L2 8l3.5 4M10.5 4L14 8l-3.5 4",
  file: "M3.5 1.5H9l3.5 3.5v9.5h-9zM9 1.5V5h3.5",
  folder: "M1.5 3h4.5l1.5 2h7v8h-13z",
  network: "M8 1.5a6.5 6.5 0 100 13 6.5 6.5 0 000-13M1.5 8h13M8 1.5c-4 4-4 9 0 13 4-4 4-9 0-13",
  checkpoint: "M3.5 14.5v-12h9L10.5 5.5l2 3h-9",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.2",
  copy: "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
  done: "M3 8.5l3.5 3.5L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  menu: "M2 4h12M2 8h12M2 12h12",
};

export function Icon({ name }) {
  return html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${STROKES[name]} /></svg>`;
}
