// Draws values over time. Each sample has its time as `at`.

import { Card, Empty } from "./layout.js";
import { html, useState } from "./view.js";

const DAY_MS = 86_400_000;

/** Rounds the top of an axis up, to a number whose half is round too. */
function roundUp(value, base) {
  if (base === 2) return 2 ** Math.ceil(Math.log2(Math.max(value, 2)));
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((factor) => factor * power >= value);
}

/** Returns each sample's place from left to right, as a percentage. */
function places(samples) {
  const start = new Date(samples[0].at);
  const span = new Date(samples.at(-1).at) - start;
  return samples.map((sample) => (span ? (100 * (new Date(sample.at) - start)) / span : 100));
}

const heightOf = (value, top) => 99 - 98 * Math.min(Math.max(value, 0) / (top || 1), 1);

function Line({ samples, measure, top }) {
  const xs = places(samples);
  const points = samples.map((sample, index) => [xs[index], heightOf(measure(sample), top)]);
  const line = `M0,${points[0][1]}L${points.join("L")}`;
  return html`<path class="area" d="${line}V100H0Z" /><path class="line" d=${line} />`;
}

function Bars({ samples, measure, top }) {
  const slot = 100 / samples.length;
  const bar = (sample, index) => `M${slot * (index + 0.15)},100V${heightOf(measure(sample), top)}h${slot * 0.7}V100Z`;
  return html`
    <path class="bars" d=${samples.map((sample, index) => (measure(sample) ? bar(sample, index) : "")).join("")} />
  `;
}

function Plot({ label, children, ...rest }) {
  return html`
    <svg class="plot" viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=${label} ...${rest}>
      ${children}
    </svg>
  `;
}

/** Shows a small line and its last value. */
export function Sparkline({ title, samples, measure, words, top, tone = "" }) {
  const last = words(measure(samples.at(-1)));
  return html`
    <span class="sparkline ${tone}">
      <${Plot} label="${title} is at ${last}"><${Line} samples=${samples} measure=${measure} top=${top} /><//>
      ${last}
    </span>
  `;
}

function timeLabel(at, spanMs) {
  const day = { month: "short", day: "numeric" };
  const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(at).toLocaleString(undefined, spanMs < DAY_MS ? time : { ...day, ...time });
}

/**
 * Shows a line, or bars, in a card. The card's corner has the value under the pointer, or else `summary`.
 *
 * `measure` may give null for a bar that is missing. Without `top`, the axis ends at a round number in this `base`.
 */
export function Chart({ title, samples, measure, words, top, least = 2, base, tone = "", hasBars, empty, ...rest }) {
  const [pointedIndex, setPointedIndex] = useState(null);
  const measured = samples.filter((sample) => measure(sample) != null);
  if (!measured.length) return html`<${Card} title=${title}><${Empty}>${empty}<//><//>`;

  const highest = Math.max(...measured.map(measure));
  const axisTop = top ?? roundUp(Math.max(highest, least), base);
  const spanMs = new Date(samples.at(-1).at) - new Date(samples[0].at);
  const { when = (at) => timeLabel(at, spanMs), describe = (sample) => words(measure(sample)) } = rest;
  const summary = rest.summary ?? describe(measured.at(-1));

  function point(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const x = (100 * (event.clientX - box.left)) / box.width;
    const centres = hasBars ? samples.map((_, index) => (100 * (index + 0.5)) / samples.length) : places(samples);
    const distances = centres.map((centre) => Math.abs(centre - x));
    setPointedIndex(distances.indexOf(Math.min(...distances)));
  }

  const pointed = samples[pointedIndex];
  const reading = pointed && `${when(pointed.at)} · ${measure(pointed) == null ? "none" : describe(pointed)}`;
  const label = `${title} is at ${summary}. The highest value is ${words(highest)}.`;
  return html`
    <${Card} title=${title} tools=${html`<strong class="reading">${reading || summary}</strong>`}>
      <div class="body axes ${tone}">
        <div class="up">${[1, 0.5, 0].map((share) => html`<span>${words(share * axisTop)}</span>`)}</div>
        <${Plot} label=${label} onPointerMove=${point} onPointerLeave=${() => setPointedIndex(null)}>
          <path class="grid" d="M0,1H100M0,50H100M0,99H100" />
          <${hasBars ? Bars : Line} samples=${samples} measure=${measure} top=${axisTop} />
        <//>
        <span></span>
        <div><span>${when(samples[0].at)}</span><span>${when(samples.at(-1).at)}</span></div>
      </div>
    <//>
  `;
}
