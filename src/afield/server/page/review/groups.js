// The Groups view: each group of unknown images, with a field for its name.
import { Thumbnail } from "../common/images.js";
import { buildUrl, navigate, openViewer } from "../common/router.js";
import { useLatest } from "../common/state.js";
import { formatCount, html, Placeholder, useEffect, useMemo, useRef, useState } from "../common/ui.js";
import { Viewer } from "../common/viewer.js";
import { listGroups } from "./filters.js";
import { mapImages } from "./labelling.js";

const SAMPLE_SIZE = 8;
const PAGE_SIZE = 20; // groups

/** Evenly spaced rows from the most typical to the least, so that a mixed group is recognisable. */
function sampleRows(rows) {
  const size = Math.min(SAMPLE_SIZE, rows.length);
  return Array.from({ length: size }, (_, index) => rows[Math.round((index * (rows.length - 1)) / (size - 1 || 1))]);
}

/** Naming a group labels its images, except those that have been given a different label individually. */
export function GroupNameField({ group, labels, session }) {
  const [draft, setDraft] = useState(null);
  const unsavedName = useRef(null);

  const saveName = useLatest(async () => {
    const name = unsavedName.current;
    if (name === null) return;
    unsavedName.current = null;
    const rows = group.rows.filter((row) => [undefined, group.name].includes(labels.get(row.image)));
    const saved = await session.saveEdit({ labels: mapImages(rows, () => name.trim() || null) });
    if (saved && unsavedName.current === null) setDraft(null);
  });
  useEffect(() => () => saveName.current(), []); // Back leaves the view without a blur event

  return html`<input class="group-name" list="class-names" aria-label=${`Name of group ${group.number}`} placeholder=${`Name group ${group.number}`}
    maxlength="200" autocomplete="off" autocapitalize="none" value=${draft ?? group.name}
    onInput=${(event) => setDraft((unsavedName.current = event.target.value))}
    onChange=${() => saveName.current()} onBlur=${() => saveName.current()} />`;
}

export function GroupList({ table, annotations, session, route }) {
  const groups = useMemo(() => listGroups(table, annotations), [table, annotations]);
  if (!table.groups) return html`<${Placeholder} busy title="Grouping the unknown images" />`;
  if (!groups.length) return html`<${Placeholder} title="No groups"><p>The images that this model answers as unknown form no group.</p><//>`;
  const visibleGroups = groups.slice(0, Number(route.groups) || PAGE_SIZE);
  return html`<div class="page">
    <p class="summary muted">Each group holds similar images that the model answers as unknown. A name labels the whole group; groups with the same name become one class.</p>
    ${visibleGroups.map((group) => html`<section key=${group.key} class="card group">
      <div class="row">
        <${GroupNameField} group=${group} labels=${annotations.labels} session=${session} />
        <a href=${buildUrl({ view: "review", filter: `group:${group.number}`, open: null })}>Review ${formatCount(group.rows.length, "image")}</a>
      </div>
      <div class="strip">${sampleRows(group.rows).map((row) => html`<${Thumbnail} key=${row.image} ...${row} onClick=${() => openViewer(row.image)} />`)}</div>
    </section>`)}
    ${visibleGroups.length < groups.length && html`
      <button class="more" onClick=${() => navigate({ groups: visibleGroups.length + PAGE_SIZE }, { replace: true })}>More groups</button>`}
    <${Viewer} items=${visibleGroups.flatMap((group) => group.rows)} openImage=${route.open} />
  </div>`;
}
