// Shows a sandbox's network policy, with the controls that edit it.

import { get } from "../api/requests.js";
import { act } from "../ui/actions.js";
import { Button } from "../ui/buttons.js";
import { openDialog } from "../ui/dialogs.js";
import { Checkbox, wordsOf } from "../ui/forms.js";
import { Badge, Card, Chips } from "../ui/layout.js";
import { html, useState } from "../ui/view.js";
import { allow, allowOnly, deny, removeEntry, setDefault } from "./edits.js";

/** Offers the smallest allowlist for the traffic so far. What the sandbox was denied is left for the user to tick. */
async function suggest(sandbox, policy) {
  const suggestion = await get("/v1/audit/suggestion", { sandbox_id: sandbox.id, mark_denied: true });
  const wasDenied = (entry) => suggestion.denied.includes(entry) && !policy.allow.includes(entry);
  function group(title, entries, checked) {
    const boxes = entries.map(
      (entry) => html`<${Checkbox} label=${entry} name="entry" value=${entry} checked=${checked} />`,
    );
    return entries.length > 0 && html`<fieldset><legend>${title}</legend>${boxes}</fieldset>`;
  }
  const body = html`
    <p>The sandbox will reach only what you tick. ${!suggestion.allow.length && "It has had no traffic so far."}</p>
    ${group(
      "It has used these",
      suggestion.allow.filter((entry) => !wasDenied(entry)),
      true,
    )}
    ${group("It was denied these at least once", suggestion.allow.filter(wasDenied), false)}
    ${group(
      "Its allowlist also has these",
      policy.allow.filter((entry) => !suggestion.allow.includes(entry)),
      false,
    )}
  `;
  const submit = (values) => allowOnly(sandbox, values.getAll("entry"));
  return openDialog({ title: "Suggested allowlist", body, verb: "Use this allowlist", submit });
}

function NewEntry({ sandbox }) {
  const [problem, setProblem] = useState(null);
  async function onSubmit(event) {
    event.preventDefault();
    const field = event.target.elements.entry;
    const typed = field.value;
    const entries = wordsOf(new FormData(event.target), "entry");
    if (!entries.length) return;
    try {
      await act(() => (event.submitter?.value === "deny" ? deny : allow)(sandbox, entries));
      if (field.value === typed) field.value = "";
      setProblem(null);
    } catch (error) {
      setProblem(error.message);
    }
  }
  return html`
    <form class="rules" onSubmit=${onSubmit}>
      <input
        name="entry"
        aria-label="Host or address"
        placeholder="example.com, *.example.org, 192.0.2.0/24"
        autocomplete="off"
        autocapitalize="off"
        required
      />
      <div class="row">
        <button value="allow">Add to allowlist</button><button value="deny">Add to deny list</button>
      </div>
      ${problem && html`<p class="banner failure" role="alert">${problem}</p>`}
    </form>
  `;
}

function Entries({ sandbox, title, list, entries, mayEdit }) {
  const item = (entry) => html`
    <li key=${entry}>
      <code class="grow">${entry}</code>
      ${mayEdit && html`
        <${Button} kind="small" label="Remove ${entry}" run=${() => removeEntry(sandbox, list, entry)}>Remove<//>
      `}
    </li>
  `;
  return html`
    <div class="rules">
      <h3>${title}</h3>
      ${entries.length ? html`
        <ul class="items" aria-label=${title}>${entries.map(item)}</ul>
      ` : html`<p class="quiet">Empty</p>`}
    </div>
  `;
}

export function PolicyCard({ sandbox, policy, mayEdit }) {
  const opposite = policy.default === "allow" ? "deny" : "allow";
  const switchDefault = html`
    <${Button} kind="small" run=${() => setDefault(sandbox, opposite)}>
      ${opposite === "deny" ? "Deny" : "Allow"} it instead
    <//>
  `;
  const suggesting =
    mayEdit && html`<${Button} kind="small" run=${() => suggest(sandbox, policy)}>Suggest an allowlist<//>`;
  const hosts = (title, texts) =>
    texts.length > 0 && html`<div class="rules"><h3>${title}</h3><${Chips} texts=${texts} /></div>`;
  return html`
    <${Card} title="Policy" tools=${suggesting}>
      <div class="body stack">
        <div class="row">
          <h3>Everything else</h3>
          <span class="grow"><${Badge} word=${policy.default} /></span>
          ${mayEdit && switchDefault}
        </div>
        ${mayEdit && html`<${NewEntry} sandbox=${sandbox} />`}
        <${Entries} sandbox=${sandbox} title="Allowlist" list="allow" entries=${policy.allow} mayEdit=${mayEdit} />
        <${Entries} sandbox=${sandbox} title="Deny list" list="deny" entries=${policy.deny} mayEdit=${mayEdit} />
        ${hosts("TLS passes through to", policy.tls_passthrough)} ${hosts("Headers are added for", Object.keys(policy.headers))}
      </div>
    <//>
  `;
}
