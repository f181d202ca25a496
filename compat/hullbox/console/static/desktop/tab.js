import { html } from "../ui/view.js";

export function DesktopTab({ sandbox }) {
  return html`<div>${sandbox.id}</div>`;
}
