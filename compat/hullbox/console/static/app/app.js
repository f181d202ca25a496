// Shows the sign-in form, the wait for the server, or the console itself.

import { session, signIn, signOut } from "../api/session.js";
import { cancelUploads } from "../files/uploads.js";
import { closeDialogs } from "../ui/dialogs.js";
import { Field } from "../ui/forms.js";
import { clearNotices, Notices } from "../ui/notices.js";
import { html, useLayoutEffect, useRef } from "../ui/view.js";
import { Brand, Shell } from "./shell.js";

function SignIn({ problem }) {
  const form = useRef();
  useLayoutEffect(() => {
    document.title = "Sign in · Hullbox";
    closeDialogs();
    clearNotices();
    cancelUploads();
    form.current.elements.secret.focus();
  }, []);

  function onSubmit(event) {
    event.preventDefault();
    signIn(new FormData(event.target).get("secret"));
  }

  // The server's message goes on with advice for E2B's clients.
  const firstSentence = problem?.split(" `")[0];
  return html`
    <main class="centred">
      <form class="card stack" ref=${form} onSubmit=${onSubmit}>
        <${Brand} />
        <h1>Sign in</h1>
        <${Field} label="API key" name="secret" type="password" placeholder="e2b_…" required />
        ${problem && html`<p class="banner failure" role="alert">${firstSentence}</p>`}
        <button class="primary">Sign in</button>
        <p class="quiet">
          <code>hullbox env</code> on the server prints the first key. The browser forgets it when you close the console.
        </p>
      </form>
    </main>
  `;
}

function Reconnecting({ problem }) {
  return html`
    <main class="centred">
      <div class="card stack">
        <${Brand} />
        <h1>Reconnecting…</h1>
        <p role="alert">${problem} You are still signed in, and this page keeps trying.</p>
        <button type="button" onClick=${signOut}>Sign out</button>
      </div>
    </main>
  `;
}

export function App() {
  const { state, problem, team } = session.use();
  return html`
    ${state === "signed-out" && html`<${SignIn} problem=${problem} />`}
    ${state === "connecting" && problem && html`<${Reconnecting} problem=${problem} />`}
    ${state === "signed-in" && html`<${Shell} key=${team.id} />`}
    <${Notices} />
  `;
}
