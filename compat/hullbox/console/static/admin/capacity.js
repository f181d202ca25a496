// Shows the warm pools, and to an admin the workers.

import { useLive } from "../api/live.js";
import { get, path, put } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { Button } from "../ui/buttons.js";
import { openDialog } from "../ui/dialogs.js";
import { bytes, mib, size } from "../ui/format.js";
import { Field, numberOf } from "../ui/forms.js";
import { Badge, Card, Empty, Heading, Loaded, Meter } from "../ui/layout.js";
import { actionsColumn, Table } from "../ui/table.js";
import { html } from "../ui/view.js";

const templateOf = (pool) => (pool.template_name ?? pool.template_id) + (pool.tag ? `:${pool.tag}` : "");

function resize(pool) {
  const hint = "Leave it empty for the default.";
  const { vcpus, memory_mib } = pool;
  return openDialog({
    title: `The pool of ${templateOf(pool)}`,
    body: html`
      <${Field}
        label="Keep at least this many VMs"
        name="count"
        type="number"
        min="0"
        value=${pool.min_size}
        hint=${hint}
      />
    `,
    verb: "Save",
    submit: (values) =>
      put(path`/v1/pools/${templateOf(pool)}`, { min_size: numberOf(values, "count"), vcpus, memory_mib }),
  });
}

function Pools({ may }) {
  const live = useLive((signal) => get("/v1/pools", {}, signal), [], { everyMs: 3000 });
  const columns = [
    { title: "Template", kind: "text", sort: templateOf, cell: templateOf },
    { title: "Size", cell: size },
    { title: "Ready", cell: (pool) => html`<${Meter} used=${pool.ready} limit=${pool.target} />` },
    { title: "Keeps at least", cell: (pool) => pool.min_size },
    may.administer &&
      actionsColumn((pool) => html`<${Button} label="Resize ${templateOf(pool)}" run=${() => resize(pool)}>Resize<//>`),
  ];
  const keyOf = (pool) => `${templateOf(pool)} ${size(pool)}`;
  const table = ({ pools }) =>
    html`<${Table} label="Pools" columns=${columns} rows=${pools} keyOf=${keyOf} empty="Pools are off." />`;
  return html`<${Loaded} live=${live}>${table}<//>`;
}

const WORKER_COLUMNS = [
  { title: "Worker", sort: (worker) => worker.name, cell: (worker) => worker.name },
  { title: "State", sort: (worker) => worker.state, cell: (worker) => html`<${Badge} word=${worker.state} />` },
  { title: "VMM", cell: (worker) => worker.vmm },
  { title: "CPUs", cell: (worker) => worker.cpus },
  { title: "VMs", sort: (worker) => worker.vms, cell: (worker) => worker.vms },
  {
    title: "Memory promised",
    sort: (worker) => worker.promised_memory_mib,
    cell: (worker) => html`<${Meter} used=${worker.promised_memory_mib} limit=${worker.memory_mib} words=${mib} />`,
  },
  { title: "Free disk", sort: (worker) => worker.free_disk_bytes, cell: (worker) => bytes(worker.free_disk_bytes) },
];

function Workers() {
  const live = useLive((signal) => get("/v1/workers", {}, signal), [], { everyMs: 3000 });
  const keyOf = (worker) => worker.name;
  const table = ({ workers }) =>
    html`
      <${Table} label="Workers" columns=${WORKER_COLUMNS} rows=${workers} keyOf=${keyOf} empty="No worker is up." />
    `;
  return html`<${Loaded} live=${live}>${table}<//>`;
}

export function CapacityPage() {
  const may = useRights();
  return html`
    <${Heading} title="Pools and workers" about="A create is fastest when it can take a VM from a warm pool." />
    <${Card} title="Warm pools"><${Pools} may=${may} /><//>
    <${Card} title="Workers">
      ${may.administer ? html`<${Workers} />` : html`<${Empty}>Only an admin key shows these.<//>`}
    <//>
  `;
}
