// The subsets of the reviewed images, and their sort orders.
import { countValues, UNKNOWN } from "../common/ui.js";

/** How sure the model is of its answer, from 0 to 1, whether that is a class or unknown. */
const getCertainty = (row) => (row.prediction === UNKNOWN ? row.unknownScore : row.confidence * (1 - row.unknownScore));

export const SORT_ORDERS = {
  uncertain: { title: "Least confident first", compare: (a, b) => getCertainty(a) - getCertainty(b) },
  certain: { title: "Most confident first", compare: (a, b) => getCertainty(b) - getCertainty(a) },
  unusual: { title: "Most unusual first", compare: (a, b) => b.unknownScore - a.unknownScore },
  path: { title: "By path" }, // the order of the server's table
};

/** The label of more than half of `rows`, or "". */
export function findMajorityLabel(rows, labels) {
  const counts = countValues(rows.map((row) => labels.get(row.image)));
  return [...counts].find(([, count]) => 2 * count > rows.length)?.[0] ?? "";
}

export function listGroups(table, { labels, ungrouped }) {
  return (table.groups ?? []).map((allRows, index) => {
    const rows = allRows.filter((row) => !ungrouped.has(row.image));
    return { number: index + 1, key: allRows[0].image, rows, name: findMajorityLabel(rows, labels) };
  }).filter((group) => group.rows.length);
}

/** Filters by prediction. They do not depend on the labels, so images stay in position while they are labelled. */
export function listPredictionFilters(table) {
  const rowsByPrediction = Map.groupBy(table.rows, (row) => row.prediction);
  const changedRows = table.rows.filter((row) => row.previousPrediction);
  const classNames = [...rowsByPrediction.keys()].filter((name) => name !== UNKNOWN).sort((a, b) => a.localeCompare(b));
  return [
    { key: "all", title: "All images", rows: table.rows },
    table.suggestions.length > 0 && { key: "suggested", title: "Suggested", rows: table.suggestions, ordered: true },
    { key: "unknown", title: "Unknown", rows: rowsByPrediction.get(UNKNOWN) ?? [] },
    changedRows.length > 0 && { key: "changed", title: "Changed by the fit", rows: changedRows },
    ...classNames.map((name) => ({ key: `class:${name}`, section: "Predicted class", title: name, rows: rowsByPrediction.get(name) })),
  ].filter(Boolean);
}

export function listLabelFilters(table, annotations) {
  return [
    { key: "labelled", title: "Labelled", rows: table.rows.filter((row) => annotations.labels.has(row.image)) },
    ...listGroups(table, annotations).map((group) => ({
      key: `group:${group.number}`, section: "Groups of unknowns", title: group.name || `Group ${group.number}`, rows: group.rows, group, ordered: true,
    })),
  ];
}
