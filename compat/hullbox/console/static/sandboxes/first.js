// Shows a team without sandboxes how to create one from code.

import { session } from "../api/session.js";
import { CopyButton } from "../ui/buttons.js";
import { Output } from "../ui/layout.js";
import { html, useState } from "../ui/view.js";

const LANGUAGES = {
  Python: {
    install: "pip install e2b",
    program: `from e2b import Sandbox

sandbox = Sandbox.create()
print(sandbox.commands.run("uname -a").stdout)
`,
  },
  JavaScript: {
    install: "npm install e2b",
    program: `// Save this as hello.mjs
import { Sandbox } from "e2b";

const sandbox = await Sandbox.create();
console.log((await sandbox.commands.run("uname -a")).stdout);
`,
  },
};

/** With any of these unset, a client would send some of its requests to E2B's cloud. */
function variables(apiKey, domain) {
  const url = location.origin;
  const values = { API_KEY: apiKey, API_URL: url, SANDBOX_URL: url, VOLUME_API_URL: url, DOMAIN: domain };
  return Object.entries(values)
    .map(([name, value]) => `export E2B_${name}='${value}'\n`)
    .join("");
}

function Snippet({ what, text, copied = text }) {
  return html`
    <div class="snippet"><${Output} label=${what}>${text}<//><${CopyButton} text=${copied} what=${what} /></div>
  `;
}

export function FirstSandbox() {
  const { key, team, server } = session.use();
  const [language, setLanguage] = useState("Python");
  const { install, program } = LANGUAGES[language];
  // An admin's key would create the sandbox in its own team.
  const isKeyOfTeam = key.team === team.name;
  const setUp = (apiKey) => `${install}\n${variables(isKeyOfTeam ? apiKey : `A KEY OF ${team.name}`, server.domain)}`;
  const choices = Object.keys(LANGUAGES).map(
    (name) =>
      html`
        <button type="button" class="small" aria-pressed=${name === language} onClick=${() => setLanguage(name)}>
          ${name}
        </button>
      `,
  );
  return html`
      <div class="body stack">
        <div class="row"><h3 class="grow">No sandboxes yet. Create the first from your code.</h3>${choices}</div>
        <p>Install E2B's SDK, and point it at this server. ${isKeyOfTeam && "The copy has your whole key."}</p>
        <${Snippet}
          what="the commands"
          text=${setUp(`e2b_…${key.hint}`)}
          copied=${setUp(sessionStorage.getItem("key"))}
        />
        <p>Then run this. The sandbox appears here at once.</p>
        <${Snippet} what="the program" text=${program} />
        <p class="quiet">
          If the server has made its own certificate, also set the CA bundle that <code>hullbox env</code> prints there.
        </p>
      </div>
  `;
}
