// The grid of one filter, with its selection and the actions that label the selected images.
import { ServerImage } from "../common/images.js";
import { showMessage } from "../common/notifications.js";
import { EMPTY_QUERY } from "../common/query.js";
import { navigate, openViewer } from "../common/router.js";
import { clamp, formatCount, formatNumber, formatPercent, html, joinClasses, Placeholder, UNKNOWN, useMemo, useRef, useState } from "../common/ui.js";
import { Viewer } from "../common/viewer.js";
import { VirtualGrid } from "./virtual-grid.js";

const SHORTCUTS = [["Space", "select"], ["L", "label"], ["C", "confirm"], ["Enter", "open"]];

export const mapImages = (rows, getValue) => Object.fromEntries(rows.map((row) => [row.image, getValue(row)]));

export function HeatmapToggle({ heatmap }) {
  return html`<label class="checkbox">
    <input type="checkbox" checked=${heatmap !== null} onChange=${(event) => navigate({ plain: !event.target.checked }, { replace: true })} />Heat maps
  </label>`;
}

function Verdict({ row, label, model }) {
  const score = row.prediction === UNKNOWN || model.classes.length === 1 ? row.unknownScore.toFixed(2) : formatPercent(row.confidence);
  if (label) return html`<span class="verdict"><span class="tag labelled" title=${label}>${label}</span></span>`;
  return html`<span class=${joinClasses("verdict", row.prediction === UNKNOWN && "unknown")}>
    <b title=${row.prediction}>${row.prediction}</b><span class="muted">${score}</span>
  </span>`;
}

function describeRow(row, label, filter) {
  if (label && label !== row.prediction) return `model: ${row.prediction}`;
  if (filter.key === "changed") return `was ${row.previousPrediction}`;
  return filter.key === "suggested" ? row.reason.split(";")[0] : row.name; // the rest repeats the prediction
}

function LabelForm({ disabled, inputRef, onLabel, onCancel }) {
  function handleSubmit(event) {
    event.preventDefault();
    const input = event.target.elements.label;
    if (input.value.trim()) onLabel(input.value);
    else input.focus();
    input.value = "";
  }
  return html`<form class="label-form" onSubmit=${handleSubmit}>
    <input name="label" ref=${inputRef} list="class-names" aria-label="Label" placeholder="Class name" maxlength="200" autocomplete="off"
      autocapitalize="none" onKeyDown=${(event) => event.key === "Escape" && onCancel?.()} />
    <button class="primary" disabled=${disabled}>Label</button>
  </form>`;
}

export function LabellingGrid({ rows, filter, model, labels, session, heatmap, openImage }) {
  const [selection, setSelection] = useState(new Set());
  const [storedCursor, setStoredCursor] = useState({ index: 0 });
  const setCursor = (index) => setStoredCursor({ index, image: rows[index].image });
  const anchor = useRef(0), grid = useRef(), labelInput = useRef();
  // The cursor follows its image when rows are added. If its image has left the list, the next one takes its position.
  const cursor = useMemo(() => {
    const index = rows.findIndex((row) => row.image === storedCursor.image);
    return index >= 0 ? index : clamp(storedCursor.index, 0, rows.length - 1);
  }, [rows, storedCursor]);
  const selectedRows = useMemo(() => (selection.size ? rows.filter((row) => selection.has(row.image)) : []), [rows, selection]);
  // With nothing selected, the keyboard acts on the image under the cursor.
  const [cursorIsTarget, setCursorIsTarget] = useState(false);
  const targetRows = selectedRows.length || !cursorIsTarget ? selectedRows : rows.slice(cursor, cursor + 1);

  const getRange = (index) => rows.slice(Math.min(anchor.current, index), Math.max(anchor.current, index) + 1).map((row) => row.image);
  const selectAll = () => setSelection(new Set(rows.map((row) => row.image)));
  const clearSelection = () => (setSelection(new Set()), setCursorIsTarget(false));

  function toggleSelection(index, extend) {
    const { image } = rows[index];
    setSelection((old) => (extend ? old.union(new Set(getRange(index))) : old.symmetricDifference(new Set([image]))));
    setCursor(index);
    if (!extend) anchor.current = index;
  }

  function moveCursor(index, event) {
    if (event.shiftKey) setSelection(new Set(getRange(index)));
    else anchor.current = index;
    setCursor(index);
    setCursorIsTarget(true);
  }

  async function saveEdit(edit) {
    const previousSelection = selection;
    if (!openImage) grid.current?.focus({ preventScroll: true });
    setSelection(new Set());
    if (!(await session.saveEdit(edit))) setSelection(previousSelection);
  }

  const setLabels = (targets, getLabel) => targets.length && saveEdit({ labels: mapImages(targets, getLabel) });

  function confirmPredictions(targets) {
    const acceptedRows = targets.filter((row) => row.prediction !== UNKNOWN);
    if (acceptedRows.length) setLabels(acceptedRows, (row) => row.prediction);
    else showMessage("Unknown is not a class. Type a class name for these images.");
  }

  function removeFromGroup(targets) {
    const namedRows = targets.filter((row) => labels.get(row.image) === filter.group.name);
    saveEdit({ ungrouped: mapImages(targets, () => true), labels: mapImages(namedRows, () => null) });
  }

  function handleKeyDown(event) {
    const targets = selectedRows.length ? selectedRows : [rows[cursor]];
    const clearLabels = () => setLabels(targets, () => null);
    const action = event.ctrlKey || event.metaKey ? { a: selectAll }[event.key] : {
      " ": () => toggleSelection(cursor, false),
      Enter: () => openViewer(rows[cursor].image),
      Escape: clearSelection,
      l: () => (setCursorIsTarget(true), labelInput.current.focus()),
      c: () => confirmPredictions(targets),
      g: filter.group && (() => removeFromGroup(targets)),
      Delete: clearLabels,
      Backspace: clearLabels,
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  const renderTile = (row, index, style) => html`
    <div key=${row.image} id="tile-${row.image}" class=${joinClasses("tile", index === cursor && "cursor")} style=${style} role="option"
        aria-selected=${selection.has(row.image)} aria-posinset=${index + 1} aria-setsize=${rows.length}
        onClick=${(event) => (setCursorIsTarget(false), toggleSelection(index, event.shiftKey))} onDblClick=${() => openViewer(row.image)}>
      <${ServerImage} image=${row.image} name=${row.name} heatmap=${heatmap} />
      <button class="icon zoom" tabindex="-1" aria-label=${`Open ${row.name}`} onClick=${(event) => (event.stopPropagation(), openViewer(row.image))} />
      <${Verdict} row=${row} label=${labels.get(row.image)} model=${model} />
      <span class="muted description" title=${row.reason ?? row.name}>${describeRow(row, labels.get(row.image), filter)}</span>
    </div>`;

  const renderActions = (targets, inputRef) => html`
    <${LabelForm} disabled=${!targets.length} inputRef=${inputRef} onLabel=${(label) => setLabels(targets, () => label)} onCancel=${() => grid.current.focus()} />
    <button disabled=${targets.every((row) => row.prediction === UNKNOWN)} title="Label with the predicted class (C)" onClick=${() => confirmPredictions(targets)}>Confirm</button>
    <button disabled=${!targets.some((row) => labels.has(row.image))} title="Remove the label (Delete)" onClick=${() => setLabels(targets, () => null)}>Unlabel</button>
    ${filter.group && html`<button disabled=${!targets.length} title="Take out of the group (G)" onClick=${() => removeFromGroup(targets)}>Ungroup</button>`}`;

  const renderFooter = (row) => html`
    <span class="row grow">
      <${Verdict} row=${row} label=${labels.get(row.image)} model=${model} />
      <button class="link" onClick=${() => navigate({ ...EMPTY_QUERY, view: "recognise", image: row.image })}>Show the evidence</button>
      ${model.heatmap_colors && html`<${HeatmapToggle} heatmap=${heatmap} />`}
    </span>
    ${renderActions([row])}`;

  if (!rows.length) return html`<${Placeholder} title="No images here" />`;
  return html`
    <${VirtualGrid} items=${rows} cursor=${cursor} gridRef=${grid} renderTile=${renderTile} onMove=${moveCursor} onKeyDown=${handleKeyDown} />
    <div class=${joinClasses("actions", targetRows.length > 0 && "active")}>
      <span class="selection">
        <strong>${selectedRows.length ? `${formatNumber(selectedRows.length)} selected` : formatCount(rows.length, "image")}</strong>
        ${selectedRows.length < rows.length && html`<button class="link" onClick=${selectAll}>Select all</button>`}
        ${selectedRows.length > 0 && html`<button class="link" onClick=${clearSelection}>Deselect</button>`}
      </span>
      ${renderActions(targetRows, labelInput)}
      <span class="muted shortcuts">${SHORTCUTS.map(([key, action]) => html`<span><kbd>${key}</kbd> ${action}</span>`)}</span>
    </div>
    <${Viewer} items=${rows} openImage=${openImage} heatmap=${heatmap} renderFooter=${renderFooter} />`;
}
