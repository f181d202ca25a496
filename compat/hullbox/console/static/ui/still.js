// Keeps a list from moving under the pointer, so that a click lands on the row at which it was aimed.

import { useRef, useState } from "./view.js";

/**
 * Returns the `rows` to show, and the `listeners` to put on the element around them.
 *
 * While the pointer is on that element, the rows keep their places and still get new values. A row that has gone stays,
 * and its key is in `goneKeys`. New rows are in `arrivals`. A change of `identity` shows the rows as they are.
 */
export function useStillRows(rows, keyOf, identity) {
  const [isHeld, setHeld] = useState(false);
  const shown = useRef({ rows, identity });
  const listeners = { onPointerMove: () => setHeld(true), onPointerLeave: () => setHeld(false) };
  if (!isHeld || shown.current.identity !== identity || !shown.current.rows.length) shown.current = { rows, identity };

  const latest = new Map(rows.map((row) => [keyOf(row), row]));
  const heldKeys = new Set(shown.current.rows.map(keyOf));
  shown.current.rows = shown.current.rows.map((row) => latest.get(keyOf(row)) ?? row);
  return {
    rows: shown.current.rows,
    goneKeys: new Set([...heldKeys].filter((key) => !latest.has(key))),
    arrivals: rows.filter((row) => !heldKeys.has(keyOf(row))),
    listeners,
  };
}
