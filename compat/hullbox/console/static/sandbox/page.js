// Shows one sandbox: its state, its actions and its tabs. A deleted one keeps its timeline and its log.

import { useLive } from "../api/live.js";
import { get } from "../api/requests.js";
import { useRights } from "../api/session.js";
import { ChangesTab } from "../changes/tab.js";
import { DesktopTab } from "../desktop/tab.js";
import { FilesTab } from "../files/tab.js";
import { NetworkTab } from "../network/tab.js";
import { TerminalTab } from "../terminal/tab.js";
import { TimelineTab } from "../timeline/tab.js";
import { Button, CopyButton, Copyable } from "../ui/buttons.js";
import { size } from "../ui/format.js";
import { Badge, Empty, Heading, href, Loaded, Problem } from "../ui/layout.js";
import { html, useRef } from "../ui/view.js";
import { changeTimeout, SandboxActions, wake } from "./actions.js";
import { nameOf, routeOf, TimeLeft, whyStopped } from "./common.js";
import { DetailsTab } from "./details.js";
import { LogTab } from "./log.js";

/** `needsGuest` tabs work only while the sandbox runs. One that `staysOpen` is not taken away when it stops. */
const TABS = [
  { path: "timeline", title: "Timeline", Tab: TimelineTab, forViewers: true, afterDeletion: true },
  { path: "overview", title: "Details", Tab: DetailsTab, forViewers: true },
  { path: "terminal", title: "Terminal", Tab: TerminalTab, needsGuest: true, staysOpen: true },
  { path: "files", title: "Files", Tab: FilesTab, needsGuest: true },
  { path: "changes", title: "Changes", Tab: ChangesTab },
  { path: "desktop", title: "Desktop", Tab: DesktopTab, needsGuest: true, staysOpen: true },
  { path: "network", title: "Network", Tab: NetworkTab, forViewers: true },
  { path: "log", title: "Log", Tab: LogTab, forViewers: true, afterDeletion: true },
];

const unlessMissing = (error) => (error.status === 404 ? null : Promise.reject(error));

/** Returns the sandbox, a stand-in with the state "deleted" if the team had it, or else null. */
async function findSandbox(id, signal) {
  const sandbox = await get(routeOf({ id }), {}, signal).catch(unlessMissing);
  if (sandbox) return sandbox;
  const timeline = await get(routeOf({ id }, "/timeline"), { limit: 1 }, signal).catch(unlessMissing);
  return timeline && { id, state: "deleted" };
}

function Summary({ sandbox, may }) {
  return html`
    <div class="row">
      ${sandbox.name && html`<${Copyable} text=${sandbox.id} what="the id" /> ·`}
      <span>${sandbox.template_name ?? sandbox.template_id} · ${size(sandbox)} ·</span>
      <${TimeLeft} sandbox=${sandbox} />
      ${may.useSandboxes && html`<${Button} kind="link" run=${() => changeTimeout(sandbox)}>Change timeout<//>`}
    </div>
  `;
}

function WhileRunning({ sandbox, tab, children }) {
  const isRunning = sandbox.state === "running";
  const hasOpened = useRef(false);
  hasOpened.current = isRunning || (hasOpened.current && tab.staysOpen);
  const reason = `This sandbox was ${whyStopped(sandbox)}. The ${tab.title} tab works only while it runs.`;
  const button = html`<${Button} kind="primary" run=${() => wake(sandbox)}>Wake it<//>`;
  if (!hasOpened.current) return html`<div class="card"><${Empty}><p>${reason}</p>${button}<//></div>`;
  return html`
    ${!isRunning && html`<div class="banner row"><span class="grow">${reason}</span>${button}</div>`}${children}
  `;
}

function Tabs({ sandbox, may, rest: [wanted, ...rest] }) {
  const isDeleted = sandbox.state === "deleted";
  const offered = TABS.filter((tab) => (may.useSandboxes || tab.forViewers) && (!isDeleted || tab.afterDeletion));
  const chosen = offered.find((tab) => tab.path === wanted) ?? offered[0];
  const link = (tab) => html`
    <a key=${tab.path} href=${href("sandboxes", sandbox.id, tab.path)} aria-current=${tab === chosen ? "page" : null}>
      ${tab.title}
    </a>
  `;
  const content = html`<${chosen.Tab} sandbox=${sandbox} rest=${rest} />`;
  return html`
    <nav class="tabs" aria-label="Sandbox">${offered.map(link)}</nav>
    ${chosen.needsGuest ? html`
      <${WhileRunning} key=${chosen.path} sandbox=${sandbox} tab=${chosen}>${content}<//>
    ` : content}
  `;
}

export function SandboxPage({ id: idOrName, rest, parent }) {
  const may = useRights();
  // A name can pass to another sandbox, so the page keeps to the one that it found first.
  const id = useRef(idOrName);
  const live = useLive((signal) => findSandbox(id.current, signal), [], { everyMs: 5000, followsEvents: true });
  const sandbox = live.data;
  id.current = sandbox?.id ?? id.current;

  const exists = Boolean(sandbox) && sandbox.state !== "deleted";
  const title = sandbox === null ? "Not found" : nameOf(sandbox ?? { id: idOrName });
  const copyButton = sandbox && html`<${CopyButton} text=${title} what=${sandbox.name ? "the name" : "the id"} />`;
  const beside = sandbox && html`${copyButton}<${Badge} word=${sandbox.state} />`;
  const about = exists && html`<${Summary} sandbox=${sandbox} may=${may} />`;
  return html`
    <${Heading} title=${title} parent=${parent} beside=${beside} about=${about}>
      ${exists && may.useSandboxes && html`<${SandboxActions} sandbox=${sandbox} may=${may} />`}
    <//>
    ${sandbox === undefined && html`<${Loaded} live=${live} />`}
    ${sandbox === null && html`<${Empty}><p>This key sees no sandbox <code>${idOrName}</code> in this team.</p><//>`}
    ${sandbox && html`<${Tabs} sandbox=${sandbox} may=${may} rest=${rest} /><${Problem} error=${live.error} />`}
  `;
}
