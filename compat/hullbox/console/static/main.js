// Signing in, the frame around the views, and routing by the URL's fragment.

import { announceLifecycle, get, session } from "./api.js";
import { capacity } from "./capacity.js";
import { button, fill, h, link } from "./dom.js";
import { sandbox } from "./sandbox.js";
import { sandboxes } from "./sandboxes.js";
import { template, templates } from "./templates.js";

const SECTIONS = {
  sandboxes: { title: "Sandboxes", list: sandboxes, one: sandbox },
  templates: { title: "Templates", list: templates, one: template },
  capacity: { title: "Pools and workers", list: capacity },
};
const app = document.getElementById("app");
const brand = () => h("div.brand", {}, h("img", { src: "icon.svg", alt: "", width: 28, height: 28 }), "Hullbox");
let signedIn = new AbortController();

function signIn(problem) {
  signedIn.abort();
  sessionStorage.clear();
  document.title = "Sign in · Hullbox";
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const key = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "e2b_…" });
  function submit(event) {
    event.preventDefault();
    sessionStorage.setItem("key", key.value.replace(/[^!-~]/g, "") || "-");
    enter();
  }
  const hint = h("p.quiet", {}, h("code", {}, "hullbox env"), " on the server prints the first key. It is kept in this tab only.");
  const fields = [h("label", {}, "API key", key), problem && h("p", { role: "alert" }, problem.split(" `")[0]), h("button.primary", {}, "Sign in")];
  fill(app, h("main.door", {}, h("form.card.stack", { onsubmit: submit }, brand(), h("h1", {}, "Sign in"), fields, hint)));
  key.focus();
}

function choice(label, values, chosen, onchange) {
  const options = values.map((value) => h("option", { selected: value === chosen }, value));
  return h("label", {}, label, h("select", { onchange: (event) => onchange(event.target.value) }, options));
}

function setTheme(name) {
  localStorage.setItem("theme", name);
  document.documentElement.dataset.theme = name.toLowerCase();
}

async function enter() {
  signedIn.abort();
  const { signal } = (signedIn = new AbortController());
  let me, teams;
  try {
    me = await get("me");
    teams = me.key.admin ? (await get("teams")).teams.map((team) => team.name) : [me.team.name];
  } catch (error) {
    return signIn(error.message);
  }
  const nav = h("nav", { "aria-label": "Sections" });
  const main = h("main.stack", { tabindex: -1 });
  const about = h("div.quiet");
  const footer = h("footer", {},
    choice("Team", teams, me.team.name, (name) => {
      sessionStorage.setItem("team", name);
      history.replaceState(null, "", location.hash.split("/").slice(0, 2).join("/") || "#/");
      enter().then(() => app.querySelector("select").focus());
    }),
    choice("Theme", ["System", "Light", "Dark"], localStorage.getItem("theme"), setTheme),
    button("Sign out", () => signIn()),
    about,
  );
  const skip = button("Skip to content", () => main.focus(), { kind: "skip" });
  fill(app, h("div.shell", {}, skip, h("aside.side", {}, brand(), nav, footer), main));
  get("server").then((server) => fill(about, `${server.version} on ${server.vmm}`), () => {});

  let shown = new AbortController();
  function route() {
    shown.abort();
    shown = new AbortController();
    const [name, ...rest] = parts();
    const section = Object.hasOwn(SECTIONS, name) ? SECTIONS[name] : SECTIONS.sandboxes;
    fill(nav, Object.entries(SECTIONS).map(([path, one]) => Object.assign(link(one.title, path), { ariaCurrent: one === section ? "page" : null })));
    document.title = `${rest[0] ?? section.title} · Hullbox`;
    const problem = h("p.banner", { role: "alert", hidden: true });
    const view = {
      me,
      isViewer: me.key.role === "viewer",
      signal: AbortSignal.any([signal, shown.signal]),
      complain(error) {
        problem.hidden = !error || error.name === "AbortError";
        if (problem.textContent !== (error?.message ?? "")) problem.textContent = error?.message ?? "";
      },
    };
    const hadFocus = main.contains(document.activeElement) && document.activeElement.dataset.key;
    fill(main, problem, rest[0] && section.one ? section.one(view, ...rest) : section.list(view));
    if (!hadFocus || document.activeElement === main) main.querySelector("h1").focus();
  }
  addEventListener("hashchange", route, { signal });
  announceLifecycle(signal);
  route();
}

function parts() {
  try {
    return location.hash.slice(2).split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

setTheme(localStorage.getItem("theme") ?? "System");
addEventListener("signed-out", (event) => session.key && signIn(event.detail));
if (session.key) enter();
else signIn();
