// A sandbox's network policy, and what the gateway has decided under it.

import { call, get, live } from "./api.js";
import { badge, button, card, chips, clock, facts, fill, h, notify, table, text } from "./dom.js";

const SHOWN_RECORDS = 200;

export function network(view, { id, path }) {
  const [rules, decisions] = [h("div.body"), h("div")];

  /** What the policy would have to allow. The operator's denials, and those of a whole pattern, have no such entry. */
  const entryFor = (record) => record.needs ?? (record.rule === `deny:${record.host}` ? record.host : null);

  async function allow(entry) {
    const policy = await get(`${path}/network`);
    const changed = { allow: [...new Set([...policy.allow, entry])], deny: policy.deny.filter((one) => one !== entry) };
    await call("PUT", `${path}/network`, { json: { ...policy, ...changed } });
    notify(`${entry} is allowed now.`);
    await refresh();
  }

  function remedy(record, policy) {
    const entry = record.action === "deny" && entryFor(record);
    if (!entry) return null;
    if (policy.allow.includes(entry) && !policy.deny.includes(entry)) return h("span.quiet", {}, "Allowed now");
    return !view.isViewer && button("Allow", () => allow(entry), { key: record.id, name: `Allow ${entry}` });
  }

  async function load() {
    const query = { sandbox_id: id, action: only.value || null, limit: SHOWN_RECORDS };
    const [policy, { records }] = await Promise.all([get(`${path}/network`, {}, view.signal), get("audit", query, view.signal)]);
    const listed = (entries) => (entries.length ? chips(entries) : h("span.quiet", {}, "None"));
    fill(rules, facts([["Allowed", listed(policy.allow)], ["Denied", listed(policy.deny)], ["All else", badge(policy.default)]]));
    const columns = {
      Time: (one) => clock(one.at),
      Decision: (one) => [badge(one.action), one.count > 1 && ` × ${one.count}`],
      Kind: (one) => one.kind,
      Destination: (one) => h("span.text.mono", {}, one.method && `${one.method} `, one.host ?? one.address, one.port && `:${one.port}`, one.path),
      Why: (one) => text(one.reason ?? (one.credential ? `the credential ${one.credential}` : one.rule)),
      "": (one) => remedy(one, policy),
    };
    const traffic = records.filter((one) => ["allow", "deny", "inject"].includes(one.action));
    fill(decisions, table(columns, traffic.reverse(), "No traffic so far."));
  }

  const choices = [h("option", { value: "" }, "All"), h("option", { value: "deny" }, "Denied")];
  const only = h("select", { "aria-label": "Decisions", onchange: () => refresh() }, choices);
  const refresh = live(view, load, 3000);
  return [card("Policy", rules), card("Decisions", decisions, only)];
}
