// Lets the page catch up with what the user has done, before the button or the dialog says that it is finished.

import { sleep } from "./view.js";

// A guest that hangs can hold up a refresh for much longer.
const LONGEST_WAIT_MS = 1500;

let refresh = () => {};
let runningCount = 0;

export const isActing = () => runningCount > 0;

/** Says whether a click is the second of a double click. By then, another button can be under the pointer. */
export const isRepeatedClick = (event) => event.detail > 1;

export function onActionDone(listener) {
  refresh = listener;
}

/** Runs `work` and then refreshes the page, also after a failure, since that may have changed something too. */
export async function act(work) {
  runningCount += 1;
  try {
    return await work();
  } finally {
    runningCount -= 1;
    await Promise.race([refresh(), sleep(LONGEST_WAIT_MS)]);
  }
}
