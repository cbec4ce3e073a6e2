// Images are fetched as blobs, because an <img> element cannot send the bearer token.
import { request } from "./api.js";
import { useAsync } from "./state.js";
import { formatPercent, html, useEffect, useMemo } from "./ui.js";

// Browsers open six connections to a host. Two stay free for labels and status requests.
const MAX_CONCURRENT_THUMBNAILS = 4;
const waitingRequests = [];
let activeCount = 0;

async function runLimited(task) {
  if (activeCount < MAX_CONCURRENT_THUMBNAILS) activeCount++;
  else await new Promise((resolve) => waitingRequests.push(resolve));
  try {
    return await task();
  } finally {
    if (waitingRequests.length) waitingRequests.shift()();
    else activeCount--;
  }
}

/** Fetch a JPEG. `width` and `height` are those of the upright original. */
export async function fetchImage(path, options) {
  const response = await request(path, options);
  const [width, height] = response.headers.get("X-Size").split(" ").map(Number);
  return { blob: await response.blob(), width, height };
}

export function useObjectUrl(blob) {
  const url = useMemo(() => blob && URL.createObjectURL(blob), [blob]);
  useEffect(() => () => url && URL.revokeObjectURL(url), [url]);
  return url;
}

/** `box` is [x1, y1, x2, y2] in the pixels of `size`. */
export function BoxOverlay({ box, size, dimmed }) {
  const [x1, y1, x2, y2] = box.map((value, index) => (100 * value) / (index % 2 ? size.height : size.width));
  const style = { left: `${x1}%`, top: `${y1}%`, width: `${x2 - x1}%`, height: `${y2 - y1}%` };
  return html`<span class=${dimmed ? "box dimmed" : "box"} style=${style} />`;
}

/** A fetched image, scaled to fit its container. `children` are overlays in the image's own coordinates. */
export function FittedImage({ picture, name, children, ...attributes }) {
  const url = useObjectUrl(picture.blob);
  return html`<span class="fitted" style=${{ "--aspect": picture.width / picture.height }} ...${attributes}>
    <img src=${url} alt=${name} draggable=${false} />${children}
  </span>`;
}

/** The image with the id `image`. `heatmap` is the number of the model whose heat map to draw on it. */
export function ServerImage({ image, name, size = 320, box, heatmap }) {
  const fetchPicture = (signal) => fetchImage(`images/${image}`, { parameters: { size, heatmap }, signal });
  const { data, error } = useAsync((signal) => runLimited(() => fetchPicture(signal)), [image, size, heatmap], image);
  const isPartialBox = data && box && (box[2] - box[0]) * (box[3] - box[1]) < data.width * data.height;
  return html`<span class="picture">
    ${data && html`<${FittedImage} picture=${data} name=${name}>${isPartialBox && html`<${BoxOverlay} box=${box} size=${data} />`}<//>`}
    ${error && html`<span class="muted" title=${error.message}>Cannot be read</span>`}
  </span>`;
}

export function Thumbnail({ onClick, children, class: className, ...image }) {
  return html`<figure class=${className}>
    <button type="button" aria-label=${`Open ${image.name}`} onClick=${onClick}><${ServerImage} ...${image} /></button>
    ${children && html`<figcaption>${children}</figcaption>`}
  </figure>`;
}

export function HeatmapLegend({ colors }) {
  return html`<span class="heatmap-legend muted">normal <i style=${{ background: `linear-gradient(90deg, ${colors})` }} /> unusual</span>`;
}

export function Meter({ name, fraction, text = formatPercent(fraction), threshold }) {
  return html`<div class="meter">
    <span class="muted">${name}</span>
    <i style=${{ "--fraction": formatPercent(fraction) }}>
      ${threshold < 1 && html`<b title=${`Threshold ${threshold.toFixed(2)}`} style=${{ left: formatPercent(threshold) }} />`}
    </i>
    <span>${text}</span>
  </div>`;
}
