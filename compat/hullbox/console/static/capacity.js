// Warm pools, and for an admin the workers and the teams.

import { get, live } from "./api.js";
import { bytes, card, fill, h, heading, mib, table } from "./dom.js";

function meter(used, whole, words = String) {
  const width = `width: ${Math.min((100 * used) / (whole || 1), 100)}%`;
  return whole == null ? words(used) : [`${words(used)} of ${words(whole)}`, h("div.meter", {}, h("div", { style: width }))];
}

const POOLS = {
  Template: (one) => (one.template_name ?? one.template_id) + (one.tag ? `:${one.tag}` : ""),
  Size: (one) => `${one.vcpus} vCPUs, ${mib(one.memory_mib)}`,
  Ready: (one) => meter(one.ready, one.target),
  "Keeps at least": (one) => one.min_size,
};
const WORKERS = {
  Worker: (one) => one.name,
  State: (one) => one.state,
  VMM: (one) => one.vmm,
  CPUs: (one) => one.cpus,
  VMs: (one) => one.vms,
  "Memory promised": (one) => meter(one.promised_memory_mib, one.memory_mib, mib),
  "Free disk": (one) => bytes(one.free_disk_bytes),
};
const used = (name, words) => (team) => meter(team.usage[name], team.quota[name], words);
const TEAMS = {
  Team: (one) => one.name,
  Sandboxes: used("sandboxes"),
  "Running or paused": used("running_sandboxes"),
  vCPUs: used("vcpus"),
  Memory: used("memory_mib", mib),
  Templates: used("templates"),
  Volumes: used("volumes"),
  Checkpoints: used("checkpoints"),
};

export function capacity(view) {
  const [pools, workers, teams] = [h("div"), h("div"), h("div")];
  async function load() {
    fill(pools, table(POOLS, (await get("pools", {}, view.signal)).pools, "Pools are off."));
    if (!view.me.key.admin) return fill(workers, h("p.empty", {}, "Only an admin key shows these."));
    fill(workers, table(WORKERS, (await get("workers", {}, view.signal)).workers, "No worker is up."));
    fill(teams, card("Teams", table(TEAMS, (await get("teams", {}, view.signal)).teams)));
  }
  live(view, load, 3000);
  return [heading("Pools and workers"), card("Warm pools", pools), card("Workers", workers), teams];
}
