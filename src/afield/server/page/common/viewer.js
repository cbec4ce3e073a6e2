// A modal dialog with one image of a list at full size.
import { requestJson } from "./api.js";
import { ServerImage } from "./images.js";
import { closeViewer, navigate } from "./router.js";
import { useAsync } from "./state.js";
import { formatBytes, formatNumber, html, useLayoutEffect, useRef } from "./ui.js";

export const FULL_SIZE = 2048;

/**
 * Show the element of `items` whose `image` is `openImage`, if there is one.
 * `renderStage(item)` may replace the picture, and `renderFooter(item)` adds information and actions.
 */
export function Viewer({ items, openImage, ...properties }) {
  const index = openImage ? items.findIndex((item) => item.image === openImage) : -1;
  return index >= 0 && html`<${ViewerDialog} items=${items} index=${index} ...${properties} />`;
}

function ViewerDialog({ items, index, heatmap, renderStage, renderFooter }) {
  const dialog = useRef(), item = items[index];
  useLayoutEffect(() => {
    const element = dialog.current;
    element.showModal();
    element.focus();
    return () => element.close(); // returns the focus to the element that had it
  }, []);
  const { data: details } = useAsync((signal) => requestJson(`images/${item.image}/details`, { signal }), [item.image]);
  const moveBy = (offset) => items[index + offset] && navigate({ open: items[index + offset].image }, { replace: true });

  function handleKeyDown(event) {
    const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (offset && !event.target.matches("input:not([type=checkbox])")) moveBy(offset);
  }

  return html`<dialog class="viewer" ref=${dialog} tabindex="-1" aria-label=${item.name} onKeyDown=${handleKeyDown}
      onCancel=${(event) => (event.preventDefault(), closeViewer())}
      onClick=${(event) => event.target === dialog.current && closeViewer()}>
    <header>
      <div>
        <strong class="path">${details?.path ?? item.name}</strong>
        <span class="muted">${formatNumber(index + 1)} of ${formatNumber(items.length)}
          ${details && ` · ${details.width} × ${details.height} · ${formatBytes(details.bytes)}`}</span>
      </div>
      <button class="icon" aria-label="Previous" aria-disabled=${index === 0} onClick=${() => moveBy(-1)}>‹</button>
      <button class="icon" aria-label="Next" aria-disabled=${index === items.length - 1} onClick=${() => moveBy(1)}>›</button>
      <button class="icon" aria-label="Close" onClick=${closeViewer}>×</button>
    </header>
    <div class="stage">
      ${renderStage?.(item) || html`<${ServerImage} ...${item} size=${FULL_SIZE} heatmap=${heatmap} />`}
    </div>
    ${renderFooter && html`<footer>${renderFooter(item)}</footer>`}
  </dialog>`;
}
