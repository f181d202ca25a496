// Shows the form that creates a sandbox.

import { useLive } from "../api/live.js";
import { get, post } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { ON_TIMEOUT, SandboxLink } from "../sandbox/common.js";
import { openDialog } from "../ui/dialogs.js";
import { Field, numberOf, pairsOf, secondsOf, Select, TextArea, textOf, wordsOf } from "../ui/forms.js";
import { href } from "../ui/layout.js";
import { notify } from "../ui/notices.js";
import { html, useState } from "../ui/view.js";

const NETWORKS = [
  ["allow", "Allow the internet"],
  ["deny", "Allow only the hosts that I list"],
];
const PORTS = [
  ["", "The team's default"],
  ["private", "Private"],
  ["public", "Public"],
];

async function templateNames(signal) {
  const page = await get("/v1/templates", { limit: 1000 }, signal);
  const own = page.templates.flatMap((template) =>
    template.tags.map((tag) => `${template.name ?? template.id}:${tag}`),
  );
  return [...page.built_in, ...own];
}

function Fields({ template }) {
  const may = useRights();
  const [network, setNetwork] = useState("allow");
  const known = useLive(templateNames, []).data ?? [];
  const templates = [...new Set([template ?? known[0] ?? "base", ...known])];
  const size = { type: "number", min: 1, placeholder: "The template's" };
  return html`
    <div class="columns narrow">
      <${Select} label="Template" name="template" choices=${templates} />
      <${Field} label="Name" name="name" placeholder="Optional" />
    </div>
    <div class="columns narrow">
      <${Field} label="vCPUs" name="vcpus" ...${size} />
      <${Field} label="Memory in MiB" name="memory_mib" ...${size} />
      <${Field} label="Disk in MiB" name="disk_mib" ...${size} />
    </div>
    <div class="columns narrow">
      <${Field} label="Timeout" name="timeout" placeholder="None, or such as 30m or 2h" />
      <${Select} label="When it passes" name="on_timeout" choices=${ON_TIMEOUT} />
    </div>
    <div class="columns narrow">
      <${TextArea} label="Metadata" name="metadata" placeholder="NAME=VALUE on each line" />
      <${TextArea} label="Environment variables" name="env" placeholder="NAME=VALUE on each line" />
    </div>
    <div class="columns narrow">
      <${Select}
        label="Network"
        name="default"
        choices=${NETWORKS}
        onChange=${(event) => setNetwork(event.target.value)}
      />
      <${Select} label="Ports" name="ports" choices=${PORTS} />
    </div>
    <div class="columns narrow">
      <div hidden=${network === "allow"}>
        <${TextArea} label="Allowed hosts" name="allow" placeholder="api.example.com *.example.org" />
      </div>
      <${TextArea} label="Denied hosts" name="deny" placeholder="Optional" />
      ${may.changeTeam && html`<${TextArea} label="Volumes" name="volumes" placeholder="/mnt/data=NAME" />`}
    </div>
  `;
}

function requestOf(values) {
  const byDefault = values.get("default");
  return {
    template: values.get("template"),
    name: textOf(values, "name"),
    vcpus: numberOf(values, "vcpus"),
    memory_mib: numberOf(values, "memory_mib"),
    disk_mib: numberOf(values, "disk_mib"),
    timeout_seconds: secondsOf(values, "timeout", "Timeout"),
    on_timeout: values.get("on_timeout"),
    metadata: pairsOf(values, "metadata", "Metadata"),
    env: pairsOf(values, "env", "Environment variables"),
    volumes: pairsOf(values, "volumes", "Volumes"),
    network: {
      default: byDefault,
      allow: byDefault === "deny" ? wordsOf(values, "allow") : [],
      deny: wordsOf(values, "deny"),
    },
    private_ports: values.get("ports") ? values.get("ports") === "private" : null,
  };
}

/** Goes to the new sandbox only if the form is still open by then. Otherwise a notice links to it. */
export function newSandbox(template) {
  async function submit(values, { isOpen }) {
    const sandbox = await post("/v1/sandboxes", requestOf(values));
    if (isOpen()) location.hash = href("sandboxes", sandbox.id);
    else notify(html`The sandbox <${SandboxLink} sandbox=${sandbox} /> is ready.`, { stays: true });
  }
  const body = html`<${Fields} template=${template} />`;
  return openDialog({
    title: "New sandbox",
    body,
    verb: "Create",
    submit,
    slow: "Creating the sandbox…",
    isWide: true,
  });
}
