// Shows the latest lines of a sandbox's log.

import { useLive } from "../api/live.js";
import { get } from "../api/requests.js";
import { Clock } from "../ui/format.js";
import { Badge, Card, Loaded } from "../ui/layout.js";
import { Table } from "../ui/table.js";
import { html } from "../ui/view.js";
import { routeOf } from "./common.js";

const SHOWN_ENTRIES = 500;

const fieldsOf = (entry) =>
  Object.entries(entry.fields)
    .map((pair) => pair.join("="))
    .join(" ");

const COLUMNS = [
  { title: "Event", kind: "text", cell: (entry) => entry.message },
  { title: "Time", cell: (entry) => html`<${Clock} at=${entry.at} />` },
  { title: "Level", cell: (entry) => html`<${Badge} word=${entry.level} />` },
  { title: "Details", kind: "text mono quiet", cell: fieldsOf },
];

/** Gives each entry an id that stays the same as the log grows, also if it has an identical twin. */
function withIds(entries) {
  const counts = new Map();
  return entries.map((entry) => {
    const text = JSON.stringify(entry);
    counts.set(text, (counts.get(text) ?? 0) + 1);
    return { ...entry, id: `${counts.get(text)} ${text}` };
  });
}

export function LogTab({ sandbox }) {
  const live = useLive((signal) => get(routeOf(sandbox, "/logs"), {}, signal), [], {
    everyMs: 3000,
    followsEvents: true,
  });
  function table({ entries }) {
    const rows = withIds(entries.slice(-SHOWN_ENTRIES)).reverse();
    return html`<${Table} label="Log entries" columns=${COLUMNS} rows=${rows} empty="Nothing has happened yet." />`;
  }
  return html`<${Card} title="Log"><${Loaded} live=${live}>${table}<//><//>`;
}
