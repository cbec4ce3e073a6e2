// Preact and htm. Interpolated values become text nodes or attribute values, never markup.
import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export { render } from "../vendor/preact.js";
export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
export const html = htm.bind(h);

export const UNKNOWN = "unknown";

export const formatNumber = (value) => value.toLocaleString("en");
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
export const formatBytes = (count) => (count < 1e6 ? `${Math.ceil(count / 1e3)} kB` : `${(count / 1e6).toFixed(1)} MB`);
export const joinClasses = (...names) => names.filter(Boolean).join(" ");
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/** Count the occurrences of each value. */
export function countValues(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

export function Placeholder({ title, children, busy }) {
  return html`<div class="placeholder">${busy && html`<span class="spinner" />`}<h2>${title}</h2>${children}</div>`;
}

export function Progress({ job }) {
  const counts = job.total ? `${formatNumber(job.completed)} of ${formatNumber(job.total)}, ` : "";
  return html`<div class="progress" role="status">
    <span>${job.stage} <span class="muted">${counts}${Math.round(job.seconds)} s</span></span>
    ${job.total ? html`<progress key="determinate" max=${job.total} value=${job.completed} />` : html`<progress />`}
  </div>`;
}
