import { html } from "../ui/view.js";

export function TerminalTab({ sandbox }) {
  return html`<div>${sandbox.id}</div>`;
}
