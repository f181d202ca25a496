// Shows what the team has consumed over a period, in the hours and GiB that `hullbox usage` prints.

import { useLive } from "../api/live.js";
import { get, request, saveAs } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { Button } from "../ui/buttons.js";
import { Chart } from "../ui/charts.js";
import { bytes, number } from "../ui/format.js";
import { Field, Select, textOf } from "../ui/forms.js";
import { Card, Figure, Heading, Loaded, Meter } from "../ui/layout.js";
import { Table } from "../ui/table.js";
import { html, useState } from "../ui/view.js";

const DAY_MS = 86_400_000;
const SHOWN_ROWS = 500;

const gibHours = (mibSeconds) => mibSeconds / 1024 / 3600;
const storageOf = (row) => row.disk_mib_seconds + row.snapshot_mib_seconds + row.volume_mib_seconds;
const FIGURES = [
  { title: "vCPU hours", measure: (row) => row.vcpu_seconds / 3600, words: number },
  { title: "Memory GiB hours", measure: (row) => gibHours(row.memory_mib_seconds), words: number },
  { title: "Storage GiB hours", measure: (row) => gibHours(storageOf(row)), words: number },
  { title: "Egress", measure: (row) => row.egress_sent_bytes + row.egress_received_bytes, words: bytes },
  { title: "Sandboxes", measure: (row) => row.sandboxes, words: number },
  { title: "Builds", measure: (row) => row.builds, words: number },
];

const dayOf = (time) => new Date(time).toISOString().slice(0, 10);

function groupName(row, group) {
  if (group.startsWith("metadata.")) return Object.values(row.metadata)[0];
  return row[`${group}_name`] || row[`${group}_id`];
}

/** Returns a sample for each day of the report, also for the days that it leaves out for having only zeros. */
function daysOf(report) {
  const rows = new Map(report.rows.map((row) => [dayOf(row.since), row]));
  const first = Date.parse(dayOf(report.since));
  const count = Math.max(Math.ceil((Date.parse(report.until) - first) / DAY_MS), 1);
  return Array.from({ length: count }, (_, index) => first + index * DAY_MS).map((at) => ({
    at,
    row: rows.get(dayOf(at)),
  }));
}

function DailyChart({ report, figure, tone }) {
  return html`
    <${Chart}
      title="${figure.title} each day"
      samples=${daysOf(report)}
      measure=${({ row }) => (row ? figure.measure(row) : 0)}
      words=${figure.words}
      when=${(at) => new Date(at).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" })}
      summary="${figure.words(figure.measure(report.total))} in all"
      least=${0.1}
      tone=${tone}
      hasBars
    />
  `;
}

function Report({ grouped, daily, group }) {
  const rows = grouped.rows.map((row) => ({ ...row, id: row[`${group}_id`] ?? JSON.stringify(row.metadata) }));
  const largest = rows.toSorted((a, b) => b.vcpu_seconds - a.vcpu_seconds).slice(0, SHOWN_ROWS);
  const name = (row) => groupName(row, group) ?? html`<span class="quiet">None</span>`;
  const columns = [
    { title: "Group", kind: "text", sort: (row) => groupName(row, group), cell: name },
    ...FIGURES.map(({ title, measure, words }) => ({
      title,
      kind: "number",
      sort: measure,
      cell: (row) => words(measure(row)),
    })),
  ];
  const total = ({ title, measure, words }) =>
    html`<${Figure} title=${title}><${Meter} used=${measure(grouped.total)} words=${words} /><//>`;
  const note = rows.length > SHOWN_ROWS && html`<span class="quiet">The largest ${SHOWN_ROWS}. The CSV has all.</span>`;
  return html`
    <div class="columns narrow">${FIGURES.map(total)}</div>
    <div class="columns">
      <${DailyChart} report=${daily} figure=${FIGURES[0]} />
      <${DailyChart} report=${daily} figure=${FIGURES[1]} tone="second" />
    </div>
    <${Card} title="By ${group}" tools=${note}>
      <${Table}
        label="Usage"
        columns=${columns}
        rows=${largest}
        identity=${group}
        empty="Nothing was used in this period."
      />
    <//>
  `;
}

function queryOf(values) {
  const group = values.get("group");
  return {
    since: `${values.get("from")}T00:00:00Z`,
    until: new Date(Date.parse(values.get("to")) + DAY_MS).toISOString(),
    group_by: group === "metadata" ? `metadata.${textOf(values, "name")}` : group,
    all_teams: group === "team" || null,
  };
}

export function UsagePage() {
  const today = dayOf(Date.now());
  const monthStart = `${today.slice(0, 8)}01`;
  const [query, setQuery] = useState({ group_by: "template" });
  const [group, setGroup] = useState("template");
  async function load(signal) {
    const dailyQuery = { ...query, group_by: null, bucket: "day" };
    const [grouped, daily] = await Promise.all([query, dailyQuery].map((each) => get("/v1/usage", each, signal)));
    return { grouped, daily, group: query.group_by };
  }
  const live = useLive(load, query, { everyMs: 60_000 });
  const download = async () =>
    saveAs(await request("GET", "/v1/usage", { query: { ...query, format: "csv" } }), "usage.csv");

  function onSubmit(event) {
    event.preventDefault();
    setQuery(queryOf(new FormData(event.target)));
  }

  const groups = [
    ["template", "Template"],
    ["key", "API key"],
    ["metadata", "A metadata value"],
  ];
  if (useRights().administer) groups.push(["team", "Team, for all teams"]);
  return html`
    <${Heading} title="Usage" about="Each figure is a size that was provided, times how long. Days are in UTC.">
      <${Button} run=${download}>Download CSV<//>
    <//>
    <form class="filters" onSubmit=${onSubmit}>
      <${Field} label="From" name="from" type="date" value=${monthStart} max="9000-01-01" required />
      <${Field} label="To" name="to" type="date" value=${today} max="9000-01-01" required />
      <${Select} label="Group by" name="group" choices=${groups} onChange=${(event) => setGroup(event.target.value)} />
      ${group === "metadata" && html`<${Field} label="Its name" name="name" placeholder="customer" required />`}
      <button>Show</button>
    </form>
    <${Loaded} live=${live}>${(data) => html`<${Report} ...${data} />`}<//>
  `;
}
