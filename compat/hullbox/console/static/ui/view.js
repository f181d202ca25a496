// Gives the other modules Preact, its hooks and the `html` template tag, and state that components can share.

import htm from "../vendor/htm.js";
import { useLayoutEffect, useMemo, useReducer } from "../vendor/preact-hooks.js";
import { h } from "../vendor/preact.js";

export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/preact-hooks.js";
export { render } from "../vendor/preact.js";

export const html = htm.bind(h);

let lastId = 0;

/** Returns an id for an element. Those of Preact's own hook would be the same in the page and in a dialog. */
export const useId = () => useMemo(() => `element-${++lastId}`, []);

/** Returns a function that renders the calling component again. */
export function useRedraw() {
  return useReducer((count) => count + 1, 0)[1];
}

/** Holds a value outside any component. A component that calls `use` is rendered again whenever the value is set. */
export class Store {
  #listeners = new Set();

  constructor(value) {
    this.value = value;
  }

  set(value) {
    this.value = value;
    for (const listener of this.#listeners) listener();
  }

  use() {
    const redraw = useRedraw();
    useLayoutEffect(() => {
      this.#listeners.add(redraw);
      return () => this.#listeners.delete(redraw);
    }, []);
    return this.value;
  }
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
