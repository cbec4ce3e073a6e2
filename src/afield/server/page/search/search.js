// The Search view: a query by image, box or text, and its hits.
import { requestJson } from "../common/api.js";
import { Thumbnail } from "../common/images.js";
import { ErrorMessage } from "../common/notifications.js";
import { buildQueryRequest, EMPTY_QUERY, FileChooser, useQueryPicture } from "../common/query.js";
import { navigate, openViewer } from "../common/router.js";
import { useAsync } from "../common/state.js";
import { formatCount, html, Placeholder, useState } from "../common/ui.js";
import { Viewer } from "../common/viewer.js";
import { BoxEditor } from "./box-editor.js";
import { MatchedPoints } from "./matched-points.js";

const PAGE_SIZE = 24;
const MAX_HITS = 1000; // the limit of the route

export const searchForImage = (image, box) => navigate({ ...EMPTY_QUERY, view: "search", image, box });

function TextQuery({ text, onRepeat }) {
  const [draft, setDraft] = useState(text ?? "");
  function handleSubmit(event) {
    event.preventDefault();
    if (draft.trim() === text) onRepeat();
    else if (draft.trim()) navigate({ ...EMPTY_QUERY, text: draft.trim() });
  }
  return html`<form class="row text-query" role="search" onSubmit=${handleSubmit}>
    <input type="search" aria-label="Search by text" placeholder="Describe what to find" value=${draft} onInput=${(event) => setDraft(event.target.value)} />
    <button class="primary">Search</button>
  </form>`;
}

function Option({ name, route, children }) {
  return html`<label class="checkbox">
    <input type="checkbox" checked=${Boolean(route[name])} onChange=${(event) => navigate({ [name]: event.target.checked })} />${children}
  </label>`;
}

function HitScore({ hit }) {
  return html`<b>${hit.score.toFixed(2)} <span class="match" data-match=${hit.match}>${hit.match}</span></b>`;
}

function Hits({ hits, k, loading, route, query, queryBox }) {
  const [showPoints, setShowPoints] = useState(true);
  const hasPoints = (hit) => query && hit.points.length > 0;
  const renderStage = (hit) => showPoints && hasPoints(hit) && html`<${MatchedPoints} query=${query} queryBox=${queryBox} hit=${hit} />`;
  const renderFooter = (hit) => html`
    <span class="grow"><${HitScore} hit=${hit} />${hit.box && html` <span class="muted">· box ${hit.box.map(Math.round).join(", ")}</span>`}</span>
    ${hasPoints(hit) && html`<button aria-pressed=${showPoints} onClick=${() => setShowPoints(!showPoints)}>${formatCount(hit.points.length, "matched point")}</button>`}
    ${hit.box && html`<button onClick=${() => searchForImage(hit.image, hit.box.map(Math.round))}>Search for the box</button>`}
    <button class="primary" onClick=${() => searchForImage(hit.image)}>Search for this image</button>`;
  if (!hits.length) return html`<${Placeholder} title="The index is empty" />`;
  return html`
    ${hits.every((hit) => hit.match === "no match") && html`<p class="banner warning">Nothing in the index matches. These are only the nearest images.</p>`}
    <div class="gallery hits">${hits.map((hit) => html`
      <${Thumbnail} key=${hit.image} ...${hit} box=${hit.match !== "no match" && hit.box} onClick=${() => openViewer(hit.image)}>
        <${HitScore} hit=${hit} /><span>${hit.name}</span>
      <//>`)}
    </div>
    ${(loading || hits.length === k) && k < MAX_HITS && html`
      <button class="more" disabled=${loading} onClick=${() => navigate({ k: Math.min(2 * k, MAX_HITS) }, { replace: true })}>More hits</button>`}
    <${Viewer} items=${hits} openImage=${route.open} renderStage=${renderStage} renderFooter=${renderFooter} />`;
}

export function SearchView({ index, route, onFile }) {
  const [repeatCount, setRepeatCount] = useState(0);
  const { upload, image, text, verify, expand } = route;
  const box = route.box?.split(",").map(Number), k = Number(route.k) || PAGE_SIZE;
  const hasQuery = upload || image || text;
  const picture = useQueryPicture(route);

  async function search(signal) {
    if (!hasQuery) return null;
    const parameters = text ? { text, k } : { k, box, verify, expand };
    const hits = await requestJson(`indexes/${index.number}/search`, await buildQueryRequest(route, parameters, signal));
    return hits.map((hit) => ({ ...hit, box: hit.x1 === null ? null : [hit.x1, hit.y1, hit.x2, hit.y2] }));
  }
  const queryKey = JSON.stringify([upload, image, text, box, verify, expand, index.version, repeatCount]);
  const { data: hits, error, loading } = useAsync(search, [queryKey, k], queryKey);

  const textQuery = index.supports_text && html`<${TextQuery} key=${text} text=${text} onRepeat=${() => setRepeatCount(repeatCount + 1)} />`;
  if (!hasQuery) return html`<main class="page start">${textQuery}<${FileChooser} large onFile=${onFile} /></main>`;
  return html`<main class="page split">
    <section class="query">
      ${textQuery}
      <${FileChooser} onFile=${onFile} />
      ${picture.data && html`
        <${BoxEditor} picture=${picture.data} box=${box} onChange=${(newBox) => navigate({ box: newBox, k: null })} />
        <div class="row"><${Option} name="verify" route=${route}>Match points<//><${Option} name="expand" route=${route}>Widen the search<//></div>`}
    </section>
    <section>
      ${error ? html`<${ErrorMessage} error=${error} />`
        : hits ? html`<${Hits} key=${queryKey} hits=${hits} k=${k} loading=${loading} route=${route} query=${picture.data} queryBox=${box} />`
        : html`<${Placeholder} busy title="Searching" />`}
    </section>
  </main>`;
}
