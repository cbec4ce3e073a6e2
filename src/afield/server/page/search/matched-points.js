// The query and a verified hit side by side, with a line between each pair of matched points.
import { fetchImage, useObjectUrl } from "../common/images.js";
import { useAsync } from "../common/state.js";
import { html } from "../common/ui.js";
import { FULL_SIZE } from "../common/viewer.js";

const HEIGHT = 600, GAP = 16; // SVG user units
const MAX_LINES = 40;

export function MatchedPoints({ query, queryBox, hit }) {
  const load = (signal) => fetchImage(`images/${hit.image}`, { parameters: { size: FULL_SIZE }, signal });
  const { data: picture } = useAsync(load, [hit.image]);
  const queryUrl = useObjectUrl(query.blob), hitUrl = useObjectUrl(picture?.blob);
  if (!picture) return null;
  const [x1, y1, x2, y2] = queryBox ?? [0, 0, query.width, query.height];
  const queryWidth = (HEIGHT * (x2 - x1)) / (y2 - y1), hitLeft = queryWidth + GAP, scale = HEIGHT / picture.height;
  const stride = Math.ceil(hit.points.length / MAX_LINES);
  return html`<svg class="matched-points" viewBox="0 0 ${hitLeft + picture.width * scale} ${HEIGHT}" role="img" aria-label="Matched points">
    <svg width=${queryWidth} height=${HEIGHT} viewBox="${x1} ${y1} ${x2 - x1} ${y2 - y1}">
      <image href=${queryUrl} width=${query.width} height=${query.height} />
    </svg>
    <g transform="translate(${hitLeft}) scale(${scale})">
      <image href=${hitUrl} width=${picture.width} height=${picture.height} />
      ${hit.box && html`<rect x=${hit.x1} y=${hit.y1} width=${hit.x2 - hit.x1} height=${hit.y2 - hit.y1} />`}
    </g>
    ${hit.points.filter((_, index) => index % stride === 0).map(([queryX, queryY, hitX, hitY]) => html`
      <line x1=${queryX * queryWidth} y1=${queryY * HEIGHT} x2=${hitLeft + hitX * picture.width * scale} y2=${hitY * HEIGHT} />`)}
  </svg>`;
}
