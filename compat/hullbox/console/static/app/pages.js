// Lists the console's pages, in the order and the groups of the navigation.

import { ActionsPage } from "../admin/actions.js";
import { CapacityPage } from "../admin/capacity.js";
import { KeysPage } from "../admin/keys.js";
import { TeamsPage } from "../admin/teams.js";
import { SandboxPage } from "../sandbox/page.js";
import { SandboxesPage } from "../sandboxes/page.js";
import { CredentialsPage } from "../team/credentials.js";
import { OverviewPage } from "../team/overview.js";
import { UsagePage } from "../team/usage.js";
import { VolumePage, VolumesPage } from "../team/volumes.js";
import { WebhookPage, WebhooksPage } from "../team/webhooks.js";
import { TemplatePage } from "../templates/template.js";
import { SnapshotsPage, TemplatesPage } from "../templates/lists.js";

/**
 * `List` is at #/PATH, and `One` at #/PATH/ID/..., which gets `id` and the `rest`.
 * `needs` is the right without which the page is closed.
 */
export const PAGES = [
  { path: "overview", title: "Overview", icon: "overview", List: OverviewPage, needs: "readTeam" },
  { path: "sandboxes", title: "Sandboxes", icon: "sandbox", List: SandboxesPage, One: SandboxPage },
  { path: "templates", title: "Templates", icon: "template", List: TemplatesPage, One: TemplatePage },
  {
    path: "snapshots",
    title: "Snapshots",
    icon: "snapshot",
    List: SnapshotsPage,
    One: TemplatePage,
    needs: "readTeam",
  },
  ...inGroup("Team", "readTeam", [
    { path: "volumes", title: "Volumes", icon: "volume", List: VolumesPage, One: VolumePage },
    { path: "credentials", title: "Credentials", icon: "credential", List: CredentialsPage },
    { path: "webhooks", title: "Webhooks", icon: "webhook", List: WebhooksPage, One: WebhookPage },
    { path: "usage", title: "Usage", icon: "usage", List: UsagePage },
    { path: "capacity", title: "Pools and workers", icon: "worker", List: CapacityPage },
  ]),
  ...inGroup("Administration", "administer", [
    { path: "teams", title: "Teams", icon: "team", List: TeamsPage },
    { path: "keys", title: "API keys", icon: "key", List: KeysPage },
    { path: "actions", title: "Action log", icon: "log", List: ActionsPage },
  ]),
];

function inGroup(group, needs, pages) {
  return pages.map((page) => ({ ...page, group, needs }));
}
