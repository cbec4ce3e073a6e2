// A scrolling grid that renders only the visible tiles, so its cost does not depend on the number of items.
import { clamp, html, useLayoutEffect, useRef, useState } from "../common/ui.js";

const MIN_TILE_WIDTH = 150, MIN_COLUMN_COUNT = 3, CAPTION_HEIGHT = 42, GAP = 8; // CSS pixels
const OVERSCAN_ROW_COUNT = 1;

/** `onMove(index, event)` asks for a new `cursor`; `onKeyDown` receives the keys that do not move it. */
export function VirtualGrid({ items, cursor, renderTile, onMove, onKeyDown, gridRef }) {
  const content = useRef();
  const [viewport, setViewport] = useState({ width: 0, height: 0, scrollTop: 0 });
  function measureViewport() {
    const { clientHeight, scrollTop } = gridRef.current;
    setViewport({ width: content.current.clientWidth, height: clientHeight, scrollTop });
  }
  useLayoutEffect(() => {
    const observer = new ResizeObserver(measureViewport);
    observer.observe(gridRef.current);
    return () => observer.disconnect();
  }, []);

  const columnCount = Math.max(MIN_COLUMN_COUNT, Math.floor((viewport.width + GAP) / (MIN_TILE_WIDTH + GAP)));
  const columnPitch = (viewport.width + GAP) / columnCount, rowPitch = Math.round(columnPitch) + CAPTION_HEIGHT;
  const firstRow = Math.max(0, Math.floor(viewport.scrollTop / rowPitch) - OVERSCAN_ROW_COUNT);
  const endRow = viewport.width ? Math.ceil((viewport.scrollTop + viewport.height) / rowPitch) + OVERSCAN_ROW_COUNT : 0;
  const firstIndex = firstRow * columnCount;

  // Scroll the cursor into view when the keyboard moves it. A pointer must not have tiles move under it.
  const usingKeyboard = useRef(false);
  useLayoutEffect(() => {
    const grid = gridRef.current, top = Math.floor(cursor / columnCount) * rowPitch;
    if (usingKeyboard.current) grid.scrollTop = clamp(grid.scrollTop, top + rowPitch + GAP - grid.clientHeight, top);
  }, [cursor]);

  function handleKeyDown(event) {
    usingKeyboard.current = true;
    const pageSize = columnCount * Math.max(1, Math.floor(viewport.height / rowPitch));
    const offset = {
      ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount,
      PageUp: -pageSize, PageDown: pageSize, Home: -items.length, End: items.length,
    }[event.key];
    if (!offset || event.altKey) return onKeyDown(event);
    event.preventDefault();
    onMove(clamp(cursor + offset, 0, items.length - 1), event);
  }

  const getTileStyle = (index) => ({
    left: `${(index % columnCount) * columnPitch}px`, top: `${Math.floor(index / columnCount) * rowPitch}px`,
    width: `${columnPitch - GAP}px`, height: `${rowPitch - GAP}px`,
  });
  return html`<div class="grid" ref=${gridRef} role="listbox" aria-label="Images" aria-multiselectable="true" tabindex="0"
      aria-activedescendant=${items[cursor] && `tile-${items[cursor].image}`}
      onScroll=${measureViewport} onKeyDown=${handleKeyDown} onPointerDown=${() => (usingKeyboard.current = false)}>
    <div ref=${content} style=${{ height: `${Math.ceil(items.length / columnCount) * rowPitch}px` }}>
      ${items.slice(firstIndex, endRow * columnCount).map((item, offset) => renderTile(item, firstIndex + offset, getTileStyle(firstIndex + offset)))}
    </div>
  </div>`;
}
