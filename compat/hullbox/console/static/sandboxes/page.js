// Lists the team's sandboxes. The server searches, sorts and pages, so the size of the team does not matter here.

import { useLive } from "../api/live.js";
import { get } from "../api/requests.js";
import { session } from "../api/session.js";
import { chartsOf, nameOf, SandboxLink, TimeLeft } from "../sandbox/common.js";
import { Button, CopyButton } from "../ui/buttons.js";
import { Sparkline } from "../ui/charts.js";
import { Ago, counted, mib } from "../ui/format.js";
import { Filter, useSettled } from "../ui/forms.js";
import { Badge, Card, Chips, Heading, Loaded } from "../ui/layout.js";
import { Pager, Table, usePaging } from "../ui/table.js";
import { html, Store, useState } from "../ui/view.js";
import { FirstSandbox } from "./first.js";
import { useSamples } from "./metrics.js";
import { newSandbox } from "./new.js";
import { SelectionActions } from "./selection.js";

const PAGE_SIZE = 50;
const STATES = [
  ["", "Any state"],
  ["running", "Running"],
  ["paused", "Paused"],
  ["suspended", "Suspended"],
];
const SORT_KEYS = { Sandbox: "name", State: "state", Template: "template", Memory: "memory", Created: "created" };

/** The list is as it was left when you come back. It begins in the server's own order, which costs it the least. */
const view = new Store({ search: "", state: "", sorting: {} });
const changeView = (changes) => view.set({ ...view.value, ...changes });

function columnsFor(samplesOf) {
  function sparkline(sandbox, name, otherwise) {
    const samples = samplesOf(sandbox);
    return samples.length ? html`<${Sparkline} ...${chartsOf(samples)[name]} />` : otherwise;
  }
  const labels = (sandbox) => Object.entries(sandbox.metadata).map((pair) => pair.join("="));
  const name = (sandbox) => html`
    <span class="mono"><${SandboxLink} sandbox=${sandbox} /></span>
    <${CopyButton} text=${sandbox.id} what="the id of ${nameOf(sandbox)}" />
    ${labels(sandbox).length > 0 && html`<div class="labels"><${Chips} texts=${labels(sandbox)} most=${3} /></div>`}
  `;
  const timeLeft = (sandbox) => html`<${TimeLeft} sandbox=${sandbox} isBrief />`;
  return [
    { title: "Sandbox", kind: "text", sort: true, cell: name },
    { title: "State", sort: true, cell: (sandbox) => html`<${Badge} word=${sandbox.state} />` },
    {
      title: "Template",
      kind: "text brief",
      sort: true,
      cell: (sandbox) => sandbox.template_name ?? sandbox.template_id,
    },
    { title: "CPU", cell: (sandbox) => sparkline(sandbox, "cpu") },
    {
      title: "Memory",
      sort: true,
      cell: (sandbox) => sparkline(sandbox, "memory", html`<span class="quiet">${mib(sandbox.memory_mib)}</span>`),
    },
    { title: "Timeout", cell: timeLeft },
    { title: "Created", sort: true, cell: (sandbox) => html`<${Ago} at=${sandbox.created_at} />` },
  ];
}

function selectionColumn(sandboxes, selectedIds, setSelectedIds) {
  const hasAll = sandboxes.every((sandbox) => selectedIds.has(sandbox.id));
  const toggleAll = () => setSelectedIds(new Set(hasAll ? [] : sandboxes.map((sandbox) => sandbox.id)));
  function cell(sandbox) {
    const others = [...selectedIds].filter((id) => id !== sandbox.id);
    const isSelected = selectedIds.has(sandbox.id);
    const toggle = () => setSelectedIds(new Set(isSelected ? others : [...others, sandbox.id]));
    return html`
      <input type="checkbox" aria-label="Select ${nameOf(sandbox)}" checked=${isSelected} onChange=${toggle} />
    `;
  }
  const head = html`
    <input type="checkbox" aria-label="Select all on this page" checked=${hasAll} onChange=${toggleAll} />
  `;
  return { title: "Selected", kind: "choice", head, cell };
}

export function SandboxesPage() {
  const { team, may } = session.use();
  const { search, state, sorting } = view.use();
  const filters = { search: useSettled(search.trim()), state, sort: SORT_KEYS[sorting.by], order: sorting.order };
  const paging = usePaging(filters);
  const query = { ...filters, after: paging.after, limit: PAGE_SIZE };
  const load = (signal) => get("/v1/sandboxes", query, signal);
  const live = useLive(load, query, { everyMs: 5000, followsEvents: true });
  const sandboxes = live.data?.sandboxes ?? [];
  const samplesOf = useSamples(sandboxes);
  const [selectedIds, setSelectedIds] = useState(new Set());
  // An action reaches only what is both selected and on the screen.
  const selected = sandboxes.filter((sandbox) => selectedIds.has(sandbox.id));

  const tools = html`
    <input
      type="search"
      aria-label="Search"
      placeholder="Id, name or metadata"
      maxlength="200"
      value=${search}
      onInput=${(event) => changeView({ search: event.target.value })}
    />
    <${Filter} label="State" choices=${STATES} value=${state} onChange=${(chosen) => changeView({ state: chosen })} />
  `;
  const isFiltered = Boolean(search || filters.search || state || paging.after);
  const table = (page) => html`
    <${Table}
      label="Sandboxes"
      columns=${[may.useSandboxes && selectionColumn(sandboxes, selectedIds, setSelectedIds), ...columnsFor(samplesOf)]}
      rows=${sandboxes}
      identity=${live.identity}
      sorting=${sorting}
      onSort=${(chosen) => changeView({ sorting: chosen })}
      empty=${isFiltered ? "No sandbox matches." : "No sandboxes yet."}
    />
    <${Pager} paging=${paging} next=${live.isCurrent && page.next} />
  `;
  const { usage } = team;
  const about = `${counted(usage.sandboxes, "sandbox", "sandboxes")} in the team ${team.name}`;
  const isFirst = live.isCurrent && !isFiltered && !sandboxes.length && may.useSandboxes;
  return html`
    <${Heading} title="Sandboxes" about=${about}>
      ${may.useSandboxes && html`<${Button} kind="primary" run=${() => newSandbox()}>New sandbox<//>`}
    <//>
    ${selected.length > 0 && html`<${SelectionActions} sandboxes=${selected} />`}
    <${Card} title="All sandboxes" tools=${tools}>
      ${isFirst ? html`<${FirstSandbox} />` : html`<${Loaded} live=${live}>${table}<//>`}
    <//>
  `;
}
