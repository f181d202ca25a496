// Searches and exports the action log, which says who changed what.

import { useLive } from "../api/live.js";
import { get, request, saveAs } from "../api/requests.js";
import { Button } from "../ui/buttons.js";
import { openDialog } from "../ui/dialogs.js";
import { Clock, exactTime } from "../ui/format.js";
import { Field, Select } from "../ui/forms.js";
import { Badge, Facts, Heading, Loaded } from "../ui/layout.js";
import { actionsColumn, Pager, Table, usePaging } from "../ui/table.js";
import { html, useState } from "../ui/view.js";

const RESULTS = [["", "Any"], "succeeded", "refused", "failed", "interrupted"];

function showRecord({ details, at, ...fields }) {
  const pairs = [
    ["at", exactTime(at)],
    ...Object.entries(fields),
    ...Object.entries(details).map(([name, value]) => [`details.${name}`, value]),
  ];
  const shown = pairs.filter(([, value]) => value != null);
  const facts = shown.map(([name, value]) => [
    name,
    html`<code>${typeof value === "string" ? value : JSON.stringify(value)}</code>`,
  ]);
  return openDialog({ title: fields.action, body: html`<${Facts} pairs=${facts} />`, cancel: "Close", isWide: true });
}

const COLUMNS = [
  { title: "Action", kind: "mono", cell: (record) => record.action + (record.count > 1 ? ` × ${record.count}` : "") },
  {
    title: "Target",
    kind: "text",
    cell: (record) => record.target_name ?? (record.target && html`<code>${record.target}</code>`),
  },
  { title: "Result", cell: (record) => html`<${Badge} word=${record.result} />` },
  { title: "Key", kind: "text", cell: (record) => record.key_name || record.key_id },
  { title: "Team", cell: (record) => record.team },
  { title: "From", kind: "mono", cell: (record) => record.source_address },
  { title: "Time", cell: (record) => html`<${Clock} at=${record.at} />` },
  actionsColumn(
    (record) => html`<${Button} label="Details of ${record.action}" run=${() => showRecord(record)}>Details<//>`,
  ),
];

function filtersOf(form) {
  const filters = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
  for (const name of ["since", "until"]) filters[name] &&= new Date(filters[name]).toISOString();
  return filters;
}

export function ActionsPage() {
  const [filters, setFilters] = useState({});
  const paging = usePaging(filters);
  const query = { ...filters, after: paging.after, limit: 50 };
  const live = useLive((signal) => get("/v1/actions", query, signal), query, { everyMs: 5000 });
  const keys = useLive((signal) => get("/v1/keys", {}, signal), []).data?.keys ?? [];
  const download = async () =>
    saveAs(await request("GET", "/v1/actions/export", { query: { ...filters, format: "csv" } }), "actions.csv");

  function onSubmit(event) {
    event.preventDefault();
    setFilters(filtersOf(event.target));
  }

  const keyChoices = [["", "Any"], ...keys.map((key) => [key.id, `${key.name || `…${key.hint}`} (${key.team})`])];
  function table(page) {
    const empty = page.next ? "Nothing on this page matches, but the next one may." : "No record matches.";
    return html`
      <${Table} label="Actions" columns=${COLUMNS} rows=${page.actions} identity=${live.identity} empty=${empty} />
      <${Pager} paging=${paging} next=${live.isCurrent && page.next} />
    `;
  }
  return html`
    <${Heading} title="Action log" about="This is who changed what, in all teams. Filters match whole values.">
      <${Button} run=${download}>Download CSV<//>
    <//>
    <form class="filters" onSubmit=${onSubmit}>
      <${Field} label="Action" name="action" placeholder="key.create" />
      <${Field} label="Target's name" name="target_name" />
      <${Field} label="Target's id" name="target" />
      <${Field} label="In the team" name="team" />
      <${Select} label="Key" name="key_id" choices=${keyChoices} />
      <${Select} label="Result" name="result" choices=${RESULTS} />
      <${Field} label="Since" name="since" type="datetime-local" max="9000-01-01T00:00" />
      <${Field} label="Until" name="until" type="datetime-local" max="9000-01-01T00:00" />
      <button>Search</button>
    </form>
    <div class="card"><${Loaded} live=${live}>${table}<//></div>
  `;
}
