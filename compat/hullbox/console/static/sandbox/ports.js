// Lists the ports on which a sandbox listens, each with a link that opens it.

import { useLive } from "../api/live.js";
import { get, post } from "../api/requests.js";
import { Button, CopyButton } from "../ui/buttons.js";
import { Card, Empty, Loaded } from "../ui/layout.js";
import { html } from "../ui/view.js";
import { isStillRunning, routeOf } from "./common.js";

/** Opens a private port, through a link that lets this browser in. */
async function openPrivate(sandbox, port) {
  const { url } = await post(routeOf(sandbox, `/ports/${port}/link`));
  open(url, "_blank", "noopener,noreferrer");
}

function Port({ sandbox, port, process, url }) {
  const label = `Open port ${port}`;
  const opener = sandbox.private_ports
    ? html`<${Button} kind="small" label=${label} run=${() => openPrivate(sandbox, port)}>Open<//>`
    : html`<a class="button small" href=${url} target="_blank" rel="noopener noreferrer" aria-label=${label}>Open</a>`;
  return html`
    <li>
      <span class="grow"><strong>${port}</strong> <span class="quiet mono">${process}</span></span>
      <${CopyButton} text=${url} what="the URL of port ${port}" />${opener}
    </li>
  `;
}

function Listening({ sandbox }) {
  const load = (signal) => get(routeOf(sandbox, "/ports"), {}, signal);
  const live = useLive(load, [], { everyMs: 4000, onlyIf: (signal) => isStillRunning(sandbox, signal) });
  function list({ ports }) {
    if (!ports.length) return html`<${Empty}>Nothing listens yet.<//>`;
    const items = ports.map((each) => html`<${Port} key=${each.port} sandbox=${sandbox} ...${each} />`);
    return html`<ul class="items limited">${items}</ul>`;
  }
  return html`<${Loaded} live=${live}>${list}<//>`;
}

export function PortsCard({ sandbox }) {
  const isRunning = sandbox.state === "running";
  return html`
    <${Card} title="Ports" tools=${html`<span class="quiet">${sandbox.private_ports ? "Private" : "Public"}</span>`}>
      ${isRunning ? html`<${Listening} sandbox=${sandbox} />` : html`<${Empty}>Only a running sandbox has any.<//>`}
    <//>
  `;
}
