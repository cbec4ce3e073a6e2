// The query image, on which a box is drawn. Only a deliberate drag changes the box.
import { BoxOverlay, FittedImage } from "../common/images.js";
import { showMessage } from "../common/notifications.js";
import { clamp, html, joinClasses, useRef, useState } from "../common/ui.js";

const MIN_BOX_SIDE = 8; // CSS pixels; a shorter drag is a click with an unsteady hand

export function BoxEditor({ picture, box, onChange }) {
  // A finger scrolls and zooms the page, unless the user has asked to draw.
  const [touchDrawing, setTouchDrawing] = useState(false);
  const [draftBox, setDraftBox] = useState(null);
  const dragStart = useRef(null);

  /** The box from the start of the drag to `event`, in upright pixels, and its shorter side on the screen. */
  function measureDrag(event) {
    const bounds = event.currentTarget.getBoundingClientRect(), scale = picture.width / bounds.width;
    const xs = [dragStart.current.clientX, event.clientX].map((x) => clamp(x - bounds.x, 0, bounds.width));
    const ys = [dragStart.current.clientY, event.clientY].map((y) => clamp(y - bounds.y, 0, bounds.height));
    const [x1, y1, x2, y2] = [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
    return { box: [x1, y1, x2, y2].map((value) => Math.round(value * scale)), side: Math.min(x2 - x1, y2 - y1) };
  }

  function cancelDrag() {
    dragStart.current = null;
    setDraftBox(null);
  }

  function handlePointerDown(event) {
    if (!event.isPrimary) return cancelDrag(); // a second finger makes it a pinch
    if (event.button !== 0 || event.ctrlKey || (event.pointerType !== "mouse" && !touchDrawing)) return;
    dragStart.current = event;
    event.currentTarget.setPointerCapture(event.pointerId);
  }

  function handlePointerUp(event) {
    if (!dragStart.current) return;
    const drag = measureDrag(event);
    cancelDrag();
    if (drag.side < MIN_BOX_SIDE) return showMessage("That box is too small. Drag a larger one.");
    setTouchDrawing(false);
    onChange(drag.box);
  }

  const visibleBox = draftBox ?? box;
  return html`
    <div class=${joinClasses("box-editor", touchDrawing && "drawing")}>
      <${FittedImage} picture=${picture} name="Your image" onPointerDown=${handlePointerDown} onPointerUp=${handlePointerUp}
          onPointerCancel=${cancelDrag} onPointerMove=${(event) => dragStart.current && setDraftBox(measureDrag(event).box)}>
        ${visibleBox && html`<${BoxOverlay} box=${visibleBox} size=${picture} dimmed />`}
      <//>
    </div>
    <div class="row">
      <span class="muted mouse-only">Drag a box to search for a part.</span>
      <button class="touch-only" aria-pressed=${touchDrawing} onClick=${() => setTouchDrawing(!touchDrawing)}>
        ${touchDrawing ? "Drag on the image" : "Draw a box"}
      </button>
      ${box && html`<button class="link" onClick=${() => onChange(null)}>Use the whole image</button>`}
    </div>`;
}
