// Shows rows in a table, which can be sorted and paged. On a phone, each row becomes a block.

import { Empty } from "./layout.js";
import { useStillRows } from "./still.js";
import { html, useState } from "./view.js";

const compareText = new Intl.Collator(undefined, { numeric: true }).compare;

function compare(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : compareText(String(a ?? ""), String(b ?? ""));
}

function sorted(rows, columns, sorting) {
  const sortKey = columns.find((column) => column.title === sorting?.by)?.sort;
  const sign = sorting?.order === "desc" ? -1 : 1;
  return sortKey ? rows.toSorted((a, b) => sign * compare(sortKey(a), sortKey(b))) : rows;
}

function Head({ column, sorting, onSort }) {
  const order = sorting?.by === column.title ? sorting.order : null;
  const turn = () => onSort({ by: column.title, order: order === "asc" ? "desc" : "asc" });
  let content = column.head ?? column.title;
  if (column.isActions) content = html`<span class="unseen">${column.title}</span>`;
  if (column.sort) content = html`<button type="button" class="sort" onClick=${turn}>${column.title}</button>`;
  const direction = { asc: "ascending", desc: "descending" }[order];
  return html`<th scope="col" class=${column.kind} aria-sort=${direction}>${content}</th>`;
}

/** Makes the column of a table's buttons. */
export function actionsColumn(cell) {
  return {
    title: "Actions",
    isActions: true,
    kind: "actions",
    cell: (row) => html`<div class="row">${cell(row)}</div>`,
  };
}

/**
 * Each column has a `title`, a `cell(row)`, and optionally a `kind` for its style and a `head` in place of the title.
 *
 * A column with `sort(row)` can be sorted here. If the server sorts, pass `sorting` and `onSort`, and any `sort`.
 * `identity` changes when the rows answer another question, such as another page.
 */
export function Table({ label, columns, rows, keyOf = (row) => row.id, empty, identity, sorting, onSort }) {
  const [ownSorting, setOwnSorting] = useState(null);
  const shownColumns = columns.filter(Boolean);
  const ordered = onSort ? rows : sorted(rows, shownColumns, ownSorting);
  const still = useStillRows(ordered, keyOf, JSON.stringify([identity, ownSorting]));
  const shownRows = [...still.rows, ...still.arrivals];
  if (!shownRows.length) return html`<${Empty}>${empty}<//>`;

  const head = (column) =>
    html`<${Head} column=${column} sorting=${sorting ?? ownSorting} onSort=${onSort ?? setOwnSorting} />`;
  const line = (row) => html`
    <tr key=${keyOf(row)} class=${still.goneKeys.has(keyOf(row)) ? "gone" : null}>
      ${shownColumns.map((column) => html`
        <td class=${column.kind} data-title=${column.title}>${column.cell(row)}</td>
      `)}
    </tr>
  `;
  return html`
    <div class="scroll" tabindex="0" role="group" aria-label=${label}>
      <table aria-label=${label}>
        <thead><tr>${shownColumns.map(head)}</tr></thead>
        <tbody ...${still.listeners}>${shownRows.map(line)}</tbody>
      </table>
    </div>
  `;
}

/** Remembers the way to the page that is shown, as the server's tokens. Other `filters` begin at the first page. */
export function usePaging(filters) {
  const identity = JSON.stringify(filters);
  const [way, setWay] = useState({ identity, tokens: [] });
  const tokens = way.identity === identity ? way.tokens : [];
  return {
    after: tokens.at(-1),
    number: tokens.length + 1,
    forward: (token) => setWay({ identity, tokens: [...new Set([...tokens, token])] }),
    back: () => setWay({ identity, tokens: tokens.slice(0, -1) }),
  };
}

export function Pager({ paging, next }) {
  if (paging.number === 1 && !next) return null;
  return html`
    <footer class="row">
      <span class="quiet grow">Page ${paging.number}</span>
      <button type="button" aria-disabled=${paging.number === 1} onClick=${paging.back}>Previous</button>
      <button type="button" aria-disabled=${!next} onClick=${() => next && paging.forward(next)}>Next</button>
    </footer>
  `;
}
