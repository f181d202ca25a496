// Parses a diff in git's format, and shows it with line numbers and colours.

import { number } from "../ui/format.js";
import { html, useState } from "../ui/view.js";

// Longer files, and those after this many lines, are shown only when they are opened.
const LINES_SHOWN_AT_ONCE = 1500;
const ESCAPES = { a: 7, b: 8, t: 9, n: 10, v: 11, f: 12, r: 13 };

/** Undoes git's quoting of a name with unusual bytes. */
function unquoted(name) {
  if (!name.startsWith('"')) return name;
  const codes = [...name.slice(1, -1).matchAll(/\\([0-7]{3})|\\(.)|(.)/gsu)].flatMap(([, octal, escaped, plain]) => {
    if (octal) return parseInt(octal, 8);
    return escaped ? (ESCAPES[escaped] ?? escaped.charCodeAt(0)) : [...new TextEncoder().encode(plain)];
  });
  return new TextDecoder().decode(Uint8Array.from(codes));
}

/** Returns the files of a diff. Each has a `path`, and `lines` with a `sign`, a `text` and their numbers. */
export function parseDiff(text) {
  const files = [];
  let position = null;
  for (const line of text.split("\n")) {
    const header = line.match(/^diff --git (.*)$/s);
    const omission = line.match(/^# (\w+), but not shown: (.*)$/s);
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    const lines = files.at(-1)?.lines;
    if (header) {
      // Its two names differ only in their first letter.
      files.push({ path: unquoted(header[1].slice(0, header[1].length / 2)).slice(1), lines: [] });
      position = null;
    } else if (omission) {
      files.push({
        path: unquoted(omission[2]),
        lines: [{ text: `${omission[1]}, but too large to show, or not text.` }],
      });
    } else if (hunk) {
      if (position) lines.push({ text: "⋯" });
      position = { before: Number(hunk[1]), after: Number(hunk[2]) };
    } else if (position && /^[-+ ]/.test(line)) {
      const sign = line[0];
      const before = sign === "+" ? null : position.before++;
      const after = sign === "-" ? null : position.after++;
      lines.push({ sign, before, after, text: line.slice(1) });
    } else if (lines && /^(old mode|new mode|new file|deleted file|\\ )/.test(line)) {
      lines.push({ text: line.replace(/^\\ /, "") });
    }
  }
  return files;
}

function Line({ sign, before, after, text }) {
  const kind = sign ? { "+": "good", "-": "bad" }[sign] : "note";
  return html`
    <div class=${kind}><span>${before}</span><span>${after}</span><span>${sign}</span><span>${text}</span></div>
  `;
}

function File({ path, lines, startsOpen }) {
  const [isOpen, setOpen] = useState(startsOpen);
  const count = (sign) => number(lines.filter((line) => line.sign === sign).length);
  return html`
    <details class="diff-file" open=${isOpen} onToggle=${(event) => setOpen(event.target.open)}>
      <summary>
        <code>${path}</code><span class="good">+${count("+")}</span><span class="bad">−${count("-")}</span>
      </summary>
      ${isOpen && html`<div class="diff">${lines.map(Line)}</div>`}
    </details>
  `;
}

export function Diff({ files }) {
  let room = LINES_SHOWN_AT_ONCE;
  return files.map((file) => {
    const startsOpen = file.lines.length <= room;
    if (startsOpen) room -= file.lines.length;
    return html`<${File} key=${file.path} ...${file} startsOpen=${startsOpen} />`;
  });
}
