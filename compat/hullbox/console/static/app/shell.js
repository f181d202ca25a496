// Shows the navigation, and beside it the page that the address names.

import { useLifecycleEvents, useLive } from "../api/live.js";
import { get, isConnected } from "../api/requests.js";
import { actAs, session, signOut, updateSession } from "../api/session.js";
import { isActing } from "../ui/actions.js";
import { Select } from "../ui/forms.js";
import { Icon } from "../ui/icons.js";
import { Empty, Heading, href } from "../ui/layout.js";
import { clearNotices, notify } from "../ui/notices.js";
import { html, useEffect, useLayoutEffect, useRedraw, useRef, useState } from "../ui/view.js";
import { PAGES } from "./pages.js";
import { chooseTheme, currentTheme, THEMES } from "./theme.js";

const CLOSED_BECAUSE = {
  readTeam: "This page shows what the whole team shares, so it needs a key without limits.",
  administer: "This page needs an admin key.",
};

export function Brand() {
  return html`<div class="brand"><img src="icon.svg" alt="" width="28" height="28" />Hullbox</div>`;
}

/** Returns the decoded parts of the address after its "#/". */
function useRoute() {
  const redraw = useRedraw();
  useLayoutEffect(() => {
    addEventListener("hashchange", redraw);
    return () => removeEventListener("hashchange", redraw);
  }, []);
  try {
    return location.hash.slice(2).split("/").map(decodeURIComponent);
  } catch {
    return [location.hash];
  }
}

function Navigation({ current, may }) {
  const open = PAGES.filter((page) => !page.needs || may[page.needs]);
  const item = (page, index) => html`
    ${page.group !== open[index - 1]?.group && html`<div class="group">${page.group}</div>`}
    <a href=${href(page.path)} aria-current=${page === current ? "page" : null}>
      <${Icon} name=${page.icon} />${page.title}
    </a>
  `;
  return html`<nav aria-label="Sections">${open.map(item)}</nav>`;
}

function TeamChoice({ current, team }) {
  const teams = useLive((signal) => get("/v1/teams", {}, signal), []);
  const names = teams.data?.teams.map((each) => each.name) ?? [team.name];
  function choose(event) {
    // An action's remaining requests would go to the other team.
    if (isActing()) {
      event.target.value = team.name;
      return notify(`An action in ${team.name} is still under way. Change the team once it has finished.`);
    }
    // What the address names belongs to the team that is being left, and so does what the notices offer.
    history.replaceState(null, "", href(current?.path ?? "sandboxes"));
    clearNotices();
    actAs(event.target.value);
  }
  return html`<${Select} label="Team" choices=${names} value=${team.name} onChange=${choose} />`;
}

function Account({ current }) {
  const { key, team, server } = session.use();
  return html`
    <div class="account">
      ${key.admin && html`<${TeamChoice} current=${current} team=${team} />`}
      <${Select}
        label="Theme"
        choices=${THEMES}
        value=${currentTheme()}
        onChange=${(event) => chooseTheme(event.target.value)}
      />
      <div class="row">
        <span class="grow quiet" title="Hullbox ${server.version} on ${server.vmm}">${key.role} of ${key.team}</span>
        <button type="button" class="small" onClick=${signOut}>Sign out</button>
      </div>
    </div>
  `;
}

function Page({ page, may, id, rest }) {
  if (!page) return html`<${Heading} title="Not found" /><${Empty}>The console has no such page.<//>`;
  if (page.needs && !may[page.needs]) {
    return html`<${Heading} title=${page.title} /><${Empty}>${CLOSED_BECAUSE[page.needs]}<//>`;
  }
  return id && page.One ? html`<${page.One} id=${id} rest=${rest} parent=${page.title} />` : html`<${page.List} />`;
}

export function Shell() {
  const { may = {} } = session.use();
  const [path, id, ...rest] = useRoute();
  const [isMenuOpen, setMenuOpen] = useState(false);
  const main = useRef();
  const page = PAGES.find((each) => each.path === (path || "sandboxes"));
  const place = `${page?.path}/${id}`;
  useLifecycleEvents();
  useLive(updateSession, [], { everyMs: 5000, followsEvents: true });
  useEffect(() => setMenuOpen(false), [location.hash]);
  useLayoutEffect(() => {
    scrollTo(0, 0);
    (main.current.querySelector("h1") ?? main.current).focus({ preventScroll: true });
  }, [place]);

  return html`
    <div class="shell">
      <header class=${isMenuOpen ? "side open" : "side"}>
        <button type="button" class="skip" onClick=${() => main.current.focus()}>Skip to content</button>
        <div class="row top">
          <${Brand} />
          <button type="button" class="menu" aria-expanded=${isMenuOpen} onClick=${() => setMenuOpen(!isMenuOpen)}>
            <${Icon} name="menu" />Menu
          </button>
        </div>
        <${Navigation} current=${page} may=${may} />
        <${Account} current=${page} />
      </header>
      <main class="stack" tabindex="-1" ref=${main}>
        ${!isConnected.use() && html`
          <p class="banner offline" role="alert">The server does not answer. Reconnecting…</p>
        `}
        <${Page} key=${place} page=${page} may=${may} id=${id} rest=${rest} />
      </main>
    </div>
  `;
}
