// Shows which files have changed in a sandbox since its template or a checkpoint, and how.

import { useLive } from "../api/live.js";
import { call, readText, request, saveAs } from "../api/requests.js";
import { routeOf } from "../sandbox/common.js";
import { checkpointsOf, titleOf } from "../timeline/checkpoints.js";
import { Button } from "../ui/buttons.js";
import { bytes, counted } from "../ui/format.js";
import { Field, Select, textOf, wordsOf } from "../ui/forms.js";
import { Badge, Card, Empty, Problem } from "../ui/layout.js";
import { html, useEffect, useState } from "../ui/view.js";
import { Diff, parseDiff } from "./diff.js";

const MOST_LISTED = 1000;
// With more changes than this, a diff is fetched only for the path that is chosen.
const MOST_IN_ONE_DIFF = 200;
const MOST_DIFF_BYTES = 2 * 2 ** 20;

/** Loads once for each `query`. A comparison starts a VM, so it is not repeated as other data is. */
function useComparison(query, load) {
  const [result, setResult] = useState({});
  useEffect(() => {
    const ending = new AbortController();
    const settle = (values) => ending.signal.aborted || setResult({ query, ...values });
    load(ending.signal).then(
      (data) => settle({ data }),
      (error) => settle({ error }),
    );
    return () => ending.abort();
  }, [query]);
  return result.query === query ? result : {};
}

function Waiting({ error }) {
  return error ? html`<p class="banner failure" role="alert">${error.message}</p>` : html`<${Empty}>Comparing…<//>`;
}

function DiffCard({ route, query }) {
  async function load(signal) {
    const reply = await request("GET", route, { query: { ...query, format: "diff" }, signal });
    const { text, isCut } = await readText(reply, MOST_DIFF_BYTES);
    return { files: parseDiff(text), isCut };
  }
  const { data, error } = useComparison(query, load);
  const download = async () =>
    saveAs(await request("GET", route, { query: { ...query, format: "diff" } }), "changes.diff");
  return html`
    <${Card} title="Diff" tools=${html`<${Button} kind="small" run=${download}>Download<//>`}>
      ${data ? html`<${Diff} files=${data.files} />` : html`<${Waiting} error=${error} />`}
      ${data?.files.length === 0 && html`<${Empty}>No file's content differs here.<//>`}
      ${data?.isCut && html`<${Empty}>That is its first ${bytes(MOST_DIFF_BYTES)}. Download it for the rest.<//>`}
    <//>
  `;
}

function Comparison({ sandbox, query }) {
  const route = routeOf(sandbox, "/changes");
  const load = (signal) => call("GET", route, { query: { ...query, limit: MOST_LISTED }, signal });
  const { data, error } = useComparison(query, load);
  const [chosen, setChosen] = useState(null);
  if (!data) return html`<div class="card"><${Waiting} error=${error} /></div>`;
  if (!data.changes.length) return html`<div class="card"><${Empty}>Nothing has changed.<//></div>`;

  const diffQuery = chosen?.from === query ? chosen.query : data.changes.length <= MOST_IN_ONE_DIFF && query;
  const choose = (path) => setChosen({ from: query, query: { ...query, path } });
  const item = ({ path, change, type }) => html`
    <li>
      <span class="grow mono">
        <button type="button" class="link" onClick=${() => choose(path)}>${path}${type === "directory" && "/"}</button>
      </span>
      <${Badge} word=${change} />
    </li>
  `;
  const title = `${data.truncated ? "The first " : ""}${counted(data.changes.length, "change")}`;
  const showAll =
    chosen?.from === query &&
    html`<button type="button" class="small" onClick=${() => setChosen(null)}>Show all</button>`;
  return html`
    <div class="with-aside aside-first">
      ${diffQuery ? html`<${DiffCard} route=${route} query=${diffQuery} />` : html`
        <div class="card"><${Empty}>Choose a path to see its diff.<//></div>
      `}
      <${Card} title=${title} tools=${showAll}><ul class="items limited">${data.changes.map(item)}</ul><//>
    </div>
  `;
}

export function ChangesTab({ sandbox, rest: [since] }) {
  const checkpoints = useLive((signal) => checkpointsOf(sandbox, signal), [], { followsEvents: true });
  const [query, setQuery] = useState({ since });
  const choices = (checkpoints.data ?? []).map((checkpoint) => [checkpoint.id, titleOf(checkpoint)]);

  function onSubmit(event) {
    event.preventDefault();
    const values = new FormData(event.target);
    const [from, until, path] = ["since", "until", "path"].map((name) => textOf(values, name));
    setQuery({ since: from, until, path, exclude: wordsOf(values, "exclude") });
  }

  const compare = (event) => event.target.form.requestSubmit();
  return html`
    <form class="filters" onSubmit=${onSubmit}>
      <${Select}
        label="Since"
        name="since"
        choices=${[["", "The template"], ...choices]}
        value=${since}
        onChange=${compare}
      />
      <${Select} label="Until" name="until" choices=${[["", "Now"], ...choices]} onChange=${compare} />
      <${Field} label="Only in" name="path" placeholder="/home/user" />
      <${Field} label="Leave out" name="exclude" placeholder="node_modules *.pyc" />
      <button>Compare</button>
    </form>
    <${Comparison} sandbox=${sandbox} query=${query} />
    <${Problem} error=${checkpoints.error} />
  `;
}
