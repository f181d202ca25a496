// Shows one item of a timeline: a line that says what happened, which opens to show the rest.

import { bytes, capitalised, Clock, milliseconds } from "../ui/format.js";
import { Icon } from "../ui/icons.js";
import { Badge, Facts, Output } from "../ui/layout.js";
import { html, useState } from "../ui/view.js";

const STREAMS = { stdout: "Output", stderr: "Errors", results: "Results", traceback: "Traceback" };
const FILE_VERBS = {
  read: "Read",
  write: "Wrote",
  list: "Listed",
  stat: "Looked at",
  remove: "Removed",
  move: "Moved",
  make_directory: "Made the directory",
  compose: "Put together",
  read_archive: "Downloaded",
  write_archive: "Unpacked into",
};
const GAPS = {
  trimmed: "Older entries were deleted to keep within the team's limits.",
  overflow: "Entries were dropped because the database fell behind.",
  crash: "The server crashed, so entries of its last second may be missing.",
  turned_off: "The timeline was off from here to the next entry.",
};
const WITHHELD = {
  stdin: "Its output is not recorded, because it was sent input.",
  terminal: "A terminal's input and output are not recorded.",
  turned_off: "Recording output is turned off.",
  viewer: "A viewer's key does not get commands or their output.",
};

const code = (text) => html`<code>${text}</code>`;
const quiet = (text) => html`<span class="quiet">${text}</span>`;
const badge = (word, tone) => html`<${Badge} word=${word} tone=${tone} />`;

function resultOf({ outcome, fields }) {
  if (outcome === "started") return { word: "running", tone: "second" };
  if (outcome === "lost") return { word: "end unknown", tone: "warn" };
  if (outcome === "failed") return { word: "did not start", tone: "bad" };
  if (fields.timed_out) return { word: "timed out", tone: "bad" };
  if (fields.error) return { word: fields.error, tone: "bad" };
  if (fields.exit_code == null) return { word: "ended", tone: "good" };
  return { word: `exit ${fields.exit_code}`, tone: fields.exit_code ? "bad" : "good" };
}

function describeRun(item, icon, title) {
  const { word, tone } = resultOf(item);
  const took = item.fields.duration_ms != null && quiet(milliseconds(item.fields.duration_ms));
  return { icon, tone, line: [title, badge(word, tone), took] };
}

function describeTraffic({ action, outcome, fields }) {
  const destination = `${fields.method ?? ""} ${fields.host ?? fields.address ?? ""}${fields.port ? `:${fields.port}` : ""}`;
  const isLookup = fields.traffic === "dns";
  let verb = isLookup ? "Looked up" : "Reached";
  if (outcome === "fail") verb = "Failed to reach";
  if (action === "deny") verb = isLookup ? "Was denied the lookup of" : "Was denied";
  const notes = [
    fields.count > 1 && `${fields.count} times`,
    fields.credential && `with the credential ${fields.credential}`,
    fields.status && `status ${fields.status}`,
    fields.bytes_received > 0 && `${bytes(fields.bytes_received)} received`,
  ];
  const tone = action === "deny" || outcome === "fail" ? "bad" : "";
  return {
    icon: "network",
    tone,
    line: [html`<span>${verb}</span>`, code(destination.trim()), quiet(notes.filter(Boolean).join(", "))],
  };
}

/** Returns an item's icon, its tone and the parts of its line. */
function describe(item) {
  const { kind, action, fields } = item;
  const words = (text) => html`<span>${text}</span>`;
  switch (kind) {
    case "command":
      if (fields.terminal) return describeRun(item, "command", words("Terminal"));
      return describeRun(item, "command", fields.command ? code(fields.command) : words("Command"));
    case "cell":
      return describeRun(item, "code", fields.code ? code(fields.code) : words("Code"));
    case "session":
      return describeRun(
        item,
        "command",
        words(`${fields.protocol} ${fields.destination ?? fields.command ?? "session"}`),
      );
    case "file": {
      const note = fields.error ? badge("failed") : fields.size_bytes != null && quiet(bytes(fields.size_bytes));
      return {
        icon: "file",
        tone: fields.error ? "bad" : "",
        line: [words(FILE_VERBS[action] ?? action), code(fields.path), note],
      };
    }
    case "egress":
    case "credential":
      return describeTraffic(item);
    case "policy":
      return { icon: "network", tone: "warn", line: [words("Network policy changed")] };
    case "checkpoint":
      return {
        icon: "checkpoint",
        tone: "second",
        line: [html`<strong>${fields.message}</strong>`, code(fields.name ?? fields.checkpoint)],
      };
    case "lifecycle":
      return { icon: "sandbox", tone: fields.level, line: [html`<strong>${fields.message}</strong>`] };
    case "gap":
      return { icon: "warning", tone: "warn", line: [words(GAPS[action] ?? "Entries are missing here.")] };
    default:
      return { icon: "log", line: [words(`${capitalised(kind)} ${action}`)] };
  }
}

/** Puts the two ends of a long output together. */
function textOf(stream) {
  if (typeof stream === "string") return stream;
  if (stream.omitted_bytes === 0) return stream.start;
  const omitted = stream.omitted_bytes === null ? "Some output" : bytes(stream.omitted_bytes);
  return `${stream.start}\n[${omitted} left out]\n${stream.end}`;
}

function Details({ fields }) {
  const { command, code: program, output_withheld: withheld, message, level, ...rest } = fields;
  const streams = Object.entries(STREAMS).map(([name, title]) => [title, fields[name] && textOf(fields[name])]);
  const texts = [["Command", command], ["Code", program], ...streams].filter(([, text]) => text);
  const facts = Object.entries(rest)
    .filter(([name, value]) => !Object.hasOwn(STREAMS, name) && value != null && value !== false)
    .map(([name, value]) => [name, code(typeof value === "object" ? JSON.stringify(value) : String(value))]);
  return html`
    <div class="stack">
      ${texts.map(([title, text]) => html`
        <div><div class="quiet">${title}</div><${Output} label=${title}>${text}<//></div>
      `)}
      ${withheld && html`<p class="quiet">${WITHHELD[withheld] ?? "Its output is not recorded."}</p>`}
      <${Facts} pairs=${facts} />
    </div>
  `;
}

/** `buttons` stand below the line. An item without them can be opened, if it has more to show. */
export function Item({ item, buttons }) {
  const [isOpen, setOpen] = useState(false);
  const { icon, tone, line } = describe(item);
  const hasMore =
    item.kind !== "checkpoint" && Object.keys(item.fields).some((name) => !["message", "level"].includes(name));
  const openable = html`
    <details onToggle=${(event) => setOpen(event.target.open)}>
      <summary class="summary">${line}</summary>
      ${isOpen && html`<${Details} fields=${item.fields} />`}
    </details>
  `;
  return html`
    <li class="entry">
      <span class="mark ${tone ?? ""}"><${Icon} name=${icon} /></span>
      ${hasMore ? openable : html`<div class="summary">${line}${buttons}</div>`}
      <${Clock} at=${item.at} />
    </li>
  `;
}
