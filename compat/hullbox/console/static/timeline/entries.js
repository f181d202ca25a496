// Fetches a timeline, newest first, and joins the entries that tell of one thing.

import { useLive } from "../api/live.js";
import { get } from "../api/requests.js";
import { routeOf } from "../sandbox/common.js";
import { useMemo, useRedraw } from "../ui/view.js";

const PAGE_SIZE = 100;
// With a filter, a page can be empty and still have one before it.
const MOST_PAGES_AT_ONCE = 20;

/** Holds the latest part of one timeline, oldest first. It grows at its new end, and at its old end on request. */
class TimelinePart {
  entries = [];
  /** The server's token for what comes before, which is null at the timeline's start. */
  earlier = undefined;
  #capacity = 5 * PAGE_SIZE;

  constructor(sandbox, kind) {
    this.fetch = (query, signal) => get(routeOf(sandbox, "/timeline"), { kind, limit: PAGE_SIZE, ...query }, signal);
  }

  async addEarlier(signal) {
    const wanted = this.entries.length + PAGE_SIZE / 2;
    for (let pages = 0; pages < MOST_PAGES_AT_ONCE && this.earlier !== null && this.entries.length < wanted; pages++) {
      const before = this.earlier;
      const page = await this.fetch({ order: "desc", before }, signal);
      if (this.earlier !== before) return;
      this.entries = [...page.entries.toReversed(), ...this.entries];
      this.earlier = page.next;
    }
    this.#capacity = Math.max(this.#capacity, this.entries.length + PAGE_SIZE);
  }

  async update(signal) {
    if (this.earlier === undefined) return this.addEarlier(signal);
    this.after ??= this.entries.at(-1)?.id ?? this.earlier ?? 0;
    for (let pages = 0; pages < MOST_PAGES_AT_ONCE; pages++) {
      const page = await this.fetch({ after: this.after, limit: 5 * PAGE_SIZE }, signal);
      this.entries = [...this.entries, ...page.entries];
      this.after = page.next ?? page.entries.at(-1)?.id ?? this.after;
      if (this.entries.length > this.#capacity) {
        this.entries = this.entries.slice(-this.#capacity);
        this.earlier = this.entries[0].id;
      }
      if (!page.next) return;
    }
  }
}

/** Joins a start with its end, and an attempt to connect with its outcome. The result has the first one's place. */
function joined(entries) {
  const items = new Map();
  for (const entry of entries) {
    const { command_id, cell_id, session_id, attempt_id } = entry.fields;
    const subject = command_id ?? cell_id ?? session_id ?? attempt_id;
    const key = subject === undefined ? entry.id : `subject ${subject}`;
    const first = items.get(key);
    const fields = { ...entry.fields, ...first?.fields };
    items.set(key, { ...(first ?? entry), key, outcome: entry.action, fields: { ...fields, ...endFields(entry) } });
  }
  return [...items.values()].reverse();
}

/** An outcome's `traffic` says only that it is one, so the attempt's value stays. */
function endFields({ fields: { traffic, ...rest } }) {
  return rest;
}

/** Returns the result of `useLive`, the `items` newest first, and `showEarlier` if there are earlier ones. */
export function useTimeline(sandbox, kind) {
  const part = useMemo(() => new TimelinePart(sandbox, kind), [kind]);
  const redraw = useRedraw();
  const load = (signal) => part.update(signal).then(() => part);
  const everyMs = sandbox.state === "deleted" ? 30_000 : 2000;
  const live = useLive(load, [kind, everyMs], { everyMs, followsEvents: true });
  const shown = live.data;
  const items = useMemo(() => joined(shown?.entries ?? []), [shown?.entries]);
  return { live, items, showEarlier: shown?.earlier && (() => shown.addEarlier().then(redraw)) };
}
