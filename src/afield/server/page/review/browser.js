// The Review view: the list of filters, and the grid of the selected one.
import { HeatmapLegend } from "../common/images.js";
import { buildUrl, navigate } from "../common/router.js";
import { formatNumber, html, useMemo } from "../common/ui.js";
import { listLabelFilters, listPredictionFilters, SORT_ORDERS } from "./filters.js";
import { GroupNameField } from "./groups.js";
import { HeatmapToggle, LabellingGrid } from "./labelling.js";

function FilterList({ sections, selected }) {
  return html`<aside class="filters" aria-label="Filters">${sections.map(([title, filters]) => html`
    ${title && html`<h3>${title}</h3>`}
    ${filters.map((filter) => html`
      <a key=${filter.key} href=${buildUrl({ filter: filter.key, open: null })} aria-current=${filter === selected}>
        <span title=${filter.title}>${filter.title}</span><span class="muted">${formatNumber(filter.rows.length)}</span>
      </a>`)}`)}
  </aside>`;
}

function FilterSelect({ sections, selected }) {
  const renderOptions = (filters) => filters.map((filter) => html`<option value=${filter.key}>${filter.title} (${formatNumber(filter.rows.length)})</option>`);
  return html`<select class="filter-select" aria-label="Filter" value=${selected.key} onChange=${(event) => navigate({ filter: event.target.value })}>
    ${sections.map(([title, filters]) => (title ? html`<optgroup label=${title}>${renderOptions(filters)}</optgroup>` : renderOptions(filters)))}
  </select>`;
}

export function ImageBrowser({ table, annotations, session, model, route }) {
  const predictionFilters = useMemo(() => listPredictionFilters(table), [table]);
  const labelFilters = useMemo(() => listLabelFilters(table, annotations), [table, annotations]);
  const filters = [...predictionFilters, ...labelFilters];
  const filter = filters.find(({ key }) => key === route.filter) ?? filters[0];
  const sections = [undefined, "Groups of unknowns", "Predicted class"]
    .map((title) => [title, filters.filter(({ section }) => section === title)])
    .filter(([, members]) => members.length);

  const sort = Object.hasOwn(SORT_ORDERS, route.sort) ? route.sort : model.heatmap_colors ? "unusual" : "uncertain";
  const compare = !filter.ordered && SORT_ORDERS[sort].compare;
  const sortedRows = useMemo(() => (compare ? filter.rows.toSorted(compare) : filter.rows), [filter.rows, compare]);
  const hiddenLabels = route.unlabelled && filter.key !== "labelled" && annotations.labels;
  const rows = useMemo(() => (hiddenLabels ? sortedRows.filter((row) => !hiddenLabels.has(row.image)) : sortedRows), [sortedRows, hiddenLabels]);
  const heatmap = model.heatmap_colors && !route.plain ? model.number : null;

  return html`<div class="browser">
    <${FilterList} sections=${sections} selected=${filter} />
    <section>
      <div class="toolbar">
        <${FilterSelect} sections=${sections} selected=${filter} />
        ${filter.group ? html`<${GroupNameField} key=${filter.group.key} group=${filter.group} labels=${annotations.labels} session=${session} />` : html`<h2>${filter.title}</h2>`}
        ${heatmap !== null && html`<${HeatmapLegend} colors=${model.heatmap_colors} />`}
        ${model.heatmap_colors && html`<${HeatmapToggle} heatmap=${heatmap} />`}
        <label class="checkbox"><input type="checkbox" checked=${Boolean(route.unlabelled)} onChange=${(event) => navigate({ unlabelled: event.target.checked })} />Hide labelled</label>
        ${!filter.ordered && html`<select aria-label="Order" value=${sort} onChange=${(event) => navigate({ sort: event.target.value })}>
          ${Object.entries(SORT_ORDERS).map(([key, { title }]) => html`<option value=${key}>${title}</option>`)}
        </select>`}
      </div>
      <${LabellingGrid} key=${filter.key + sort} rows=${rows} filter=${filter} model=${model} labels=${annotations.labels}
        session=${session} heatmap=${heatmap} openImage=${route.open} />
    </section>
  </div>`;
}
