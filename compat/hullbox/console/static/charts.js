// CPU and memory over time.

import { bytes, card, h } from "./dom.js";

const MEASURES = {
  cpu: { title: "CPU", value: (one) => one.cpu_percent, top: () => 100, words: (value) => `${Math.round(value)}%` },
  memory: { title: "Memory", value: (one) => one.memory_used_bytes, top: (one) => one.memory_total_bytes, words: bytes },
};

function plot(measure, samples, withGrid) {
  const last = samples.at(-1);
  const [start, end] = [new Date(samples[0].at), new Date(last.at)];
  const height = (one) => 99 - 98 * Math.min(measure.value(one) / (measure.top(last) || 1), 1);
  const points = end > start ? samples.map((one) => [(100 * (new Date(one.at) - start)) / (end - start), height(one)]) : [[0, height(last)], [100, height(last)]];
  const line = `M${points.join("L")}`;
  const label = `${measure.title} is at ${measure.words(measure.value(last))}`;
  return h("svg.plot", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    withGrid && h("path.grid", { d: "M0,1H100M0,50H100M0,99H100" }),
    h("path.area", { d: `${line}V100H0Z` }),
    h("path.line", { d: line }),
  );
}

export function spark(name, samples) {
  if (!samples?.length) return h("span.quiet", {}, "–");
  const measure = MEASURES[name];
  return h(`div.spark.${name}`, {}, plot(measure, samples, false), measure.words(measure.value(samples.at(-1))));
}

export function chart(name, samples) {
  const measure = MEASURES[name];
  if (!samples.length) return card(measure.title, h("p.empty", {}, "Only a running sandbox reports this."));
  const last = samples.at(-1);
  const marks = [1, 0.5, 0].map((share) => h("span", {}, measure.words(share * measure.top(last))));
  const times = [samples[0], last].map((one) => h("span", {}, new Date(one.at).toLocaleTimeString()));
  const body = h(`div.body.axes.${name}`, {}, h("div.up", {}, marks), plot(measure, samples, true), h("span"), h("div", {}, times));
  return card(measure.title, body, h("strong", {}, measure.words(measure.value(last))));
}
