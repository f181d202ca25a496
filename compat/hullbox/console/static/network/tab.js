// Shows what a sandbox was denied, what the gateway has decided lately, and the policy behind both.

import { useLive } from "../api/live.js";
import { get } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { routeOf } from "../sandbox/common.js";
import { Button } from "../ui/buttons.js";
import { Ago, bytes, Clock, milliseconds } from "../ui/format.js";
import { Filter } from "../ui/forms.js";
import { Badge, Card, Loaded } from "../ui/layout.js";
import { actionsColumn, Table } from "../ui/table.js";
import { html, useRef, useState } from "../ui/view.js";
import { allow } from "./edits.js";
import { PolicyCard } from "./policy.js";

const SHOWN_RECORDS = 200;
const MOST_DESTINATIONS = 200;
const DECISIONS = [
  ["", "All"],
  ["allow", "Allowed"],
  ["deny", "Denied"],
  ["inject", "With a credential"],
];

const auditOf = (sandbox, action, signal) =>
  get("/v1/audit", { sandbox_id: sandbox.id, action, limit: SHOWN_RECORDS }, signal);
const destinationOf = (record) => `${record.host ?? record.address}${record.port ? `:${record.port}` : ""}`;

/** Returns what the policy would have to allow. The operator's denials, and those of a whole pattern, have no entry. */
const entryFor = (record) => record.needs ?? (record.rule === `deny:${record.host}` ? record.host : null);

/** Lists each denied destination once. A new one goes at the end, and none is taken away, so no row ever moves. */
function DeniedCard({ sandbox, policy, mayEdit }) {
  const known = useRef(new Map()).current;
  async function load(signal) {
    for (const record of (await auditOf(sandbox, "deny", signal)).records) {
      const id = entryFor(record) ?? destinationOf(record);
      if (known.has(id) || known.size < MOST_DESTINATIONS) known.set(id, { id, entry: entryFor(record), record });
    }
    return [...known.values()];
  }
  const live = useLive(load, [], { everyMs: 3000 });

  function remedy({ entry, record }) {
    if (!entry) return html`<span class="quiet" title=${record.reason ?? record.rule}>Cannot be allowed here</span>`;
    if (policy.allow.includes(entry) && !policy.deny.includes(entry)) return html`<${Badge} word="allowed" />`;
    return mayEdit && html`<${Button} label="Allow ${entry}" run=${() => allow(sandbox, [entry])}>Allow<//>`;
  }
  const columns = [
    { title: "Destination", kind: "mono", cell: (row) => row.id },
    { title: "Last denied", cell: (row) => html`<${Ago} at=${row.record.at} />` },
    actionsColumn(remedy),
  ];
  const table = (rows) =>
    html`<${Table} label="Denied destinations" columns=${columns} rows=${rows} empty="Nothing has been denied." />`;
  const isFull = known.size === MOST_DESTINATIONS && html`<span class="quiet">The first ${MOST_DESTINATIONS}</span>`;
  return html`<${Card} title="Denied" tools=${isFull}><${Loaded} live=${live}>${table}<//><//>`;
}

function resultOf(record) {
  if (record.action === "deny") return record.reason ?? record.rule;
  const parts = [
    record.credential && `credential ${record.credential}`,
    record.failure,
    record.status && `status ${record.status}`,
    record.bytes_received > 0 && bytes(record.bytes_received),
    record.duration_ms != null && milliseconds(record.duration_ms),
  ];
  return parts.filter(Boolean).join(", ") || record.rule;
}

const DECISION_COLUMNS = [
  {
    title: "Destination",
    kind: "text mono",
    cell: (record) =>
      `${record.method ?? (record.kind === "dns" ? "DNS" : "")} ${destinationOf(record)}${record.path ?? ""}`,
  },
  {
    title: "Decision",
    cell: (record) => html`<${Badge} word=${record.action} />${record.count > 1 && ` × ${record.count}`}`,
  },
  { title: "Result", kind: "text", cell: resultOf },
  { title: "Time", cell: (record) => html`<${Clock} at=${record.at} />` },
];

function DecisionsCard({ sandbox }) {
  const [action, setAction] = useState("");
  const live = useLive((signal) => auditOf(sandbox, action, signal), [action], { everyMs: 3000 });
  function table({ records }) {
    const rows = records.filter((record) => ["allow", "deny", "inject"].includes(record.action)).reverse();
    return html`
      <${Table}
        label="Decisions"
        columns=${DECISION_COLUMNS}
        rows=${rows}
        identity=${live.identity}
        empty="No traffic so far."
      />
    `;
  }
  const filter = html`<${Filter} label="Show" choices=${DECISIONS} value=${action} onChange=${setAction} />`;
  return html`<${Card} title="Latest traffic" tools=${filter}><${Loaded} live=${live}>${table}<//><//>`;
}

export function NetworkTab({ sandbox }) {
  const mayEdit = useRights().useSandboxes;
  const live = useLive((signal) => get(routeOf(sandbox, "/network"), {}, signal), [], { everyMs: 3000 });
  const cards = (policy) => html`
    <div class="network">
      <${DeniedCard} sandbox=${sandbox} policy=${policy} mayEdit=${mayEdit} />
      <${PolicyCard} sandbox=${sandbox} policy=${policy} mayEdit=${mayEdit} />
      <${DecisionsCard} sandbox=${sandbox} />
    </div>
  `;
  return html`<${Loaded} live=${live}>${cards}<//>`;
}
