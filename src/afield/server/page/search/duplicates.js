// The Duplicates view: each group of copies side by side. Nothing is deleted.
import { requestJson } from "../common/api.js";
import { Thumbnail } from "../common/images.js";
import { ErrorMessage } from "../common/notifications.js";
import { navigate, openViewer } from "../common/router.js";
import { useAsync } from "../common/state.js";
import { formatBytes, formatCount, html, Placeholder, useState } from "../common/ui.js";
import { Viewer } from "../common/viewer.js";
import { searchForImage } from "./search.js";

const PAGE_SIZE = 20; // groups
const PREVIEW_FILE_COUNT = 8; // of one group

function Copy({ file }) {
  return html`<b><span class=${file.keep ? "tag labelled" : "tag"}>${file.keep ? "keep" : `${file.kind} copy`}</span></b>
    <span>${file.width ? `${file.width} × ${file.height} · ${formatBytes(file.bytes)}` : "Cannot be read"}</span>`;
}

function DuplicateGroup({ files }) {
  const [expanded, setExpanded] = useState(false);
  const visibleFiles = expanded ? files : files.slice(0, PREVIEW_FILE_COUNT);
  return html`<section class="card duplicates">
    ${visibleFiles.map((file) => html`
      <${Thumbnail} ...${file} size=${640} onClick=${() => openViewer(file.image)}><${Copy} file=${file} /><span class="path">${file.path}</span><//>`)}
    ${visibleFiles.length < files.length && html`<button onClick=${() => setExpanded(true)}>Show all ${formatCount(files.length, "file")}</button>`}
  </section>`;
}

export function DuplicatesView({ index, route }) {
  const { data: groups, error } = useAsync((signal) => requestJson(`indexes/${index.number}/duplicates`, { signal }), [index.version]);
  if (error) return html`<main class="page"><${ErrorMessage} error=${error} /></main>`;
  if (!groups) return html`<main class="page"><${Placeholder} busy title="Comparing images" /></main>`;
  if (!groups.length) return html`<main class="page"><${Placeholder} title="No duplicates"><p>No picture is in ${index.name} twice.</p><//></main>`;
  const visibleCount = Number(route.groups) || PAGE_SIZE;
  const copies = groups.flat().filter((file) => !file.keep);
  const renderFooter = (file) => html`<span class="row grow"><${Copy} file=${file} /></span>
    <button onClick=${() => searchForImage(file.image)}>Search for this image</button>`;
  return html`<main class="page">
    <p class="summary">
      <strong>${formatCount(groups.length, "group")}.</strong> Keeping one file of each would remove
      ${` ${formatCount(copies.length, "file")} and free ${formatBytes(copies.reduce((sum, file) => sum + (file.bytes ?? 0), 0))}. `}
      <span class="muted">afield deletes nothing.</span>
    </p>
    <div class="duplicate-groups">${groups.slice(0, visibleCount).map((files) => html`<${DuplicateGroup} key=${index.version + files[0].image} files=${files} />`)}</div>
    ${visibleCount < groups.length && html`
      <button class="more" onClick=${() => navigate({ groups: visibleCount + PAGE_SIZE }, { replace: true })}>More groups</button>`}
    <${Viewer} items=${groups.flat()} openImage=${route.open} renderFooter=${renderFooter} />
  </main>`;
}
