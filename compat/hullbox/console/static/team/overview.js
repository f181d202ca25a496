// Shows how busy the team is, and for an admin how much room the hosts have.

import { useLive } from "../api/live.js";
import { get } from "../api/requests.js";
import { session } from "../api/session.js";
import { Chart } from "../ui/charts.js";
import { bytes, counted, mib, milliseconds, number } from "../ui/format.js";
import { Filter } from "../ui/forms.js";
import { Figure, Heading, Loaded, Meter } from "../ui/layout.js";
import { html, useState } from "../ui/view.js";

const PERIODS = [
  ["900", "Last 15 minutes"],
  ["3600", "Last hour"],
  ["86400", "Last day"],
  ["604800", "Last week"],
];
const LONGEST_HOST_HISTORY_SECONDS = 86400;

const FIGURES = [
  ["Sandboxes", "sandboxes", number],
  ["Running or paused", "running_sandboxes", number],
  ["vCPUs", "vcpus", number],
  ["Memory", "memory_mib", mib],
];

function TeamCharts({ seconds }) {
  const live = useLive((signal) => get("/v1/activity", { seconds }, signal), [seconds], { everyMs: 10_000 });
  const startTimes = (sample) =>
    `median ${milliseconds(sample.start_p50_ms)}, p90 ${milliseconds(sample.start_p90_ms)}`;
  const charts = ({ samples }) => html`
    <${Chart} title="Running sandboxes" samples=${samples} measure=${(sample) => sample.running} words=${number} />
    <div class="columns">
      <${Chart}
        title="Starts"
        samples=${samples}
        measure=${(sample) => sample.starts}
        words=${number}
        summary=${counted(
          samples.reduce((sum, sample) => sum + sample.starts, 0),
          "start",
        )}
        hasBars
      />
      <${Chart}
        title="Start time"
        samples=${samples}
        measure=${(sample) => sample.start_p50_ms}
        words=${milliseconds}
        describe=${startTimes}
        tone="second"
        empty="No sandbox has started in this period."
        hasBars
      />
    </div>
  `;
  return html`<${Loaded} live=${live}>${charts}<//>`;
}

function HostCharts({ seconds }) {
  const query = { seconds: Math.min(seconds, LONGEST_HOST_HISTORY_SECONDS) };
  const live = useLive((signal) => get("/v1/workers/history", query, signal), query, { everyMs: 10_000 });
  const unpromised = (sample) => Math.max(sample.memory_mib - sample.promised_memory_mib, 0);
  const charts = ({ samples }) => html`
    <div class="columns">
      <${Chart}
        title="Host memory not promised to VMs"
        samples=${samples}
        measure=${unpromised}
        words=${mib}
        top=${Math.max(...samples.map((sample) => sample.memory_mib))}
      />
      <${Chart}
        title="Free disk"
        samples=${samples}
        measure=${(sample) => sample.free_disk_bytes}
        words=${bytes}
        base=${2}
        tone="second"
      />
    </div>
  `;
  return html`<${Loaded} live=${live}>${charts}<//>`;
}

export function OverviewPage() {
  const { team, may } = session.use();
  const [seconds, setSeconds] = useState("3600");
  const figure = ([title, name, words]) => html`
    <${Figure} title=${title}><${Meter} used=${team.usage[name]} limit=${team.quota[name]} words=${words} /><//>
  `;
  return html`
    <${Heading} title="Overview" about="The team ${team.name}">
      <${Filter} label="Period" choices=${PERIODS} value=${seconds} onChange=${setSeconds} />
    <//>
    <div class="columns narrow">${FIGURES.map(figure)}</div>
    <${TeamCharts} seconds=${seconds} />
    ${may.administer && html`<${HostCharts} seconds=${seconds} />`}
  `;
}
