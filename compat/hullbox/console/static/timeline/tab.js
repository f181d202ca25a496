// Shows what has run in a sandbox and happened to it, beside its ports and its checkpoints.

import { useLive } from "../api/live.js";
import { useRights } from "../api/session.js";
import { PortsCard } from "../sandbox/ports.js";
import { Button } from "../ui/buttons.js";
import { Filter } from "../ui/forms.js";
import { Card, Empty, Loaded } from "../ui/layout.js";
import { useStillRows } from "../ui/still.js";
import { html, useState } from "../ui/view.js";
import { CheckpointButtons, CheckpointsCard, checkpointsOf } from "./checkpoints.js";
import { useTimeline } from "./entries.js";
import { Item } from "./item.js";

const KINDS = [
  ["", "Everything"],
  ["command,cell,session", "Commands and code"],
  ["file", "Files"],
  ["egress,credential,policy", "Network"],
  ["lifecycle,checkpoint", "Lifecycle and checkpoints"],
];

function Timeline({ sandbox, checkpoints }) {
  const [kind, setKind] = useState("");
  const [extensions, setExtensions] = useState(0);
  const { live, items, showEarlier } = useTimeline(sandbox, kind);
  const still = useStillRows(items, (item) => item.key, `${live.identity} ${extensions}`);

  function itemOf(item) {
    const checkpoint = item.action === "checkpointed" && checkpoints.find((each) => each.id === item.fields.checkpoint);
    const buttons = checkpoint && html`<${CheckpointButtons} sandbox=${sandbox} checkpoint=${checkpoint} />`;
    return html`<${Item} key=${item.key} item=${item} buttons=${buttons} />`;
  }

  const extend = () => showEarlier().then(() => setExtensions(extensions + 1));
  const list = () => html`
    ${items.length ? html`
      <ol class="entries" ...${still.listeners}>${still.rows.map(itemOf)}</ol>
    ` : html`<${Empty}>Nothing so far.<//>`}
    ${showEarlier && html`<footer><${Button} run=${extend}>Show earlier<//></footer>`}
  `;
  const tools = html`
    ${still.arrivals.length > 0 && html`<span class="quiet">${still.arrivals.length} new</span>`}
    <${Filter} label="Show" choices=${KINDS} value=${kind} onChange=${setKind} />
  `;
  return html`<${Card} title="Timeline" tools=${tools}><${Loaded} live=${live}>${list}<//><//>`;
}

export function TimelineTab({ sandbox }) {
  const may = useRights();
  const isDeleted = sandbox.state === "deleted";
  const load = (signal) => checkpointsOf(sandbox, signal);
  const checkpoints = useLive(load, [isDeleted], { everyMs: 15_000, followsEvents: true });
  const aside = html`
    <div class="stack">
      ${may.useSandboxes && html`<${PortsCard} sandbox=${sandbox} />`}
      <${CheckpointsCard} sandbox=${sandbox} live=${checkpoints} may=${may} />
    </div>
  `;
  return html`
    <div class=${isDeleted ? null : "with-aside aside-first"}>
      <${Timeline} sandbox=${sandbox} checkpoints=${(may.useSandboxes && checkpoints.data) || []} />
      ${!isDeleted && aside}
    </div>
  `;
}
