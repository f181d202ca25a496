// Defines the fields of forms, and reads what has been typed in them. The browser holds each field's value.

import { html, useEffect, useId, useState } from "./view.js";

function Labelled({ label, hint, control }) {
  const id = useId();
  return html`
    <div class="field">
      <label for=${id}>${label}</label>
      ${control({ id, "aria-describedby": hint && `${id}-hint` })}
      ${hint && html`<small id="${id}-hint" class="quiet">${hint}</small>`}
    </div>
  `;
}

const AS_TYPED = { autocomplete: "off", autocapitalize: "off", spellcheck: false };

export function Field({ label, hint, value, ...rest }) {
  const control = (ids) => html`<input ...${AS_TYPED} ...${ids} defaultValue=${value ?? ""} ...${rest} />`;
  return html`<${Labelled} label=${label} hint=${hint} control=${control} />`;
}

export function TextArea({ label, hint, value, ...rest }) {
  const control = (ids) => html`<textarea rows="2" ...${AS_TYPED} ...${ids} defaultValue=${value ?? ""} ...${rest} />`;
  return html`<${Labelled} label=${label} hint=${hint} control=${control} />`;
}

/** Lists `options`, each of which is a value or a pair of a value and its label. */
export function options(choices, chosen) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  return pairs.map(
    ([value, label]) => html`<option key=${value} value=${value} defaultSelected=${value === chosen}>${label}</option>`,
  );
}

export function Select({ label, hint, choices, value, ...rest }) {
  const control = (ids) => html`<select ...${ids} ...${rest}>${options(choices, value)}</select>`;
  return html`<${Labelled} label=${label} hint=${hint} control=${control} />`;
}

/** Shows a choice that takes effect at once, without a visible label. */
export function Filter({ label, choices, value, onChange }) {
  return html`
    <select aria-label=${label} value=${value} onChange=${(event) => onChange(event.target.value)}>
      ${options(choices)}
    </select>
  `;
}

export function Checkbox({ label, checked, ...rest }) {
  return html`
    <label class="check"><input type="checkbox" defaultChecked=${checked} ...${rest} /><span>${label}</span></label>
  `;
}

/** Returns a value once it has stayed the same for a moment, so that a search is not sent for each key. */
export function useSettled(value) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), 200);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

/** Returns a field's text without the spaces around it, or null if it is empty. */
export const textOf = (values, name) => values.get(name)?.trim() || null;

export function numberOf(values, name) {
  return textOf(values, name) === null ? null : Number(values.get(name));
}

/** Splits a field at commas, spaces and line ends. */
export const wordsOf = (values, name) => (values.get(name) ?? "").split(/[\s,]+/).filter(Boolean);

/** Reads one NAME=VALUE from each line that is not empty. `label` names the field in errors. */
export function pairsOf(values, name, label) {
  const pairs = new Map();
  for (const [index, line] of (values.get(name) ?? "").split(/\r?\n/).entries()) {
    if (!line.trim()) continue;
    const [, key, value] = line.match(/^\s*([^=\s][^=]*?)\s*=(.*)$/s) ?? [];
    if (key === undefined) throw new Error(`${label}: line ${index + 1} is not of the form NAME=VALUE.`);
    if (pairs.has(key)) throw new Error(`${label}: ${key} is given twice.`);
    pairs.set(key, value.trim());
  }
  return Object.fromEntries(pairs);
}

/** Reads a duration such as "90s", "30 min" or "1h 30m" as seconds, or an empty field as null. */
export function secondsOf(values, name, label) {
  const text = textOf(values, name)?.toLowerCase();
  if (!text) return null;
  const part = /(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)\s*/g;
  if (text.replace(part, "")) throw new Error(`${label}: give a duration with its unit, such as 90s, 30m, 2h or 7d.`);
  const lengths = { s: 1, m: 60, h: 3600, d: 86400 };
  return Math.round([...text.matchAll(part)].reduce((sum, [, count, unit]) => sum + count * lengths[unit[0]], 0));
}
