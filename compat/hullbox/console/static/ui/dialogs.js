// Shows dialogs. Each is rendered apart from the page, so no refresh of the page touches what has been typed in it.

import { act, isRepeatedClick } from "./actions.js";
import { notify } from "./notices.js";
import { html, render, useId, useRef, useState } from "./view.js";

const SLOW_MS = 2000;

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

// After the browser's Back button, a form would seem to be about the page that is now behind it.
addEventListener("hashchange", () => {
  for (const dialog of document.querySelectorAll("dialog.acts")) dialog.close();
});

function Form({ dialog, title, body, verb, cancel = "Cancel", kind = "primary", submit, slow, state }) {
  const [problem, setProblem] = useState(null);
  const [isBusy, setBusy] = useState(false);
  const titleId = useId();
  const dismissProgress = useRef(null);
  dialog.setAttribute("aria-labelledby", titleId);

  function goOnInBackground() {
    dismissProgress.current = notify(slow, { stays: true });
    dialog.close();
  }

  function fail(error) {
    setProblem(error.message);
    if (dialog.open) return;
    const reopen = () => (document.body.append(dialog), dialog.showModal());
    notify(error.message, { isFailure: true, action: { label: "Back to the form", run: reopen } });
  }

  async function onSubmit(event) {
    event.preventDefault();
    if (state.isSubmitting) return;
    const values = new FormData(event.target, event.submitter);
    const timer = slow && setTimeout(goOnInBackground, SLOW_MS);
    state.isSubmitting = true;
    setBusy(true);
    setProblem(null);
    try {
      state.result = submit ? await act(() => submit(values, { isOpen: () => dialog.open })) : values;
      dialog.close();
    } catch (error) {
      fail(error);
    } finally {
      clearTimeout(timer);
      dismissProgress.current?.();
      state.isSubmitting = false;
      setBusy(false);
    }
  }

  const close = () => dialog.close();
  const ignoreRepeat = (event) => isRepeatedClick(event) && event.preventDefault();
  return html`
    <form class="stack" onSubmit=${onSubmit}>
      <h2 id=${titleId}>${title}</h2>
      ${body} ${problem && html`<p class="banner failure" role="alert">${problem}</p>`}
      <div class="row choices">
        <button type="button" autofocus=${kind === "danger"} onClick=${close}>${isBusy ? "Close" : cancel}</button>
        ${verb && html`<button class=${kind} aria-disabled=${isBusy} onClick=${ignoreRepeat}>${verb}</button>`}
      </div>
    </form>
  `;
}

/**
 * Shows a form, and resolves when it closes: to the result of `submit(values)`, or to undefined if there is none yet.
 *
 * A failure of `submit` is shown in the form, which keeps its values. If `slow` is given and `submit` takes long, the
 * form closes and `slow` is shown as a notice. The `kind` "danger" puts the focus on Cancel.
 */
export function openDialog(options) {
  const dialog = document.createElement("dialog");
  const state = {};
  // The browser gives the focus back to the button that opened the dialog, but that may be deleted with its row.
  const aroundOpener = [document.activeElement.closest("[tabindex]"), document.querySelector("main")];
  dialog.classList.toggle("wide", Boolean(options.isWide));
  dialog.classList.toggle("acts", Boolean(options.verb));
  render(html`<${Form} dialog=${dialog} state=${state} ...${options} />`, dialog);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      const nearest = aroundOpener.find((element) => element?.isConnected);
      if (document.activeElement === document.body) nearest?.focus({ preventScroll: true });
      if (!state.isSubmitting) render(null, dialog);
      resolve(state.result);
    });
  });
}

/** Asks before something that cannot be undone, and then does it. */
export function confirm({ title, text, verb, run, slow }) {
  return openDialog({ title, body: html`<p>${text}</p>`, verb, kind: "danger", submit: run, slow });
}
