// The Recognise view: the model's answer for one image, with its evidence.
import { requestJson } from "./common/api.js";
import { FittedImage, HeatmapLegend, Meter, Thumbnail } from "./common/images.js";
import { ErrorMessage } from "./common/notifications.js";
import { buildQueryRequest, FileChooser, useQueryPicture } from "./common/query.js";
import { openViewer } from "./common/router.js";
import { useAsync } from "./common/state.js";
import { html, Placeholder, UNKNOWN } from "./common/ui.js";
import { Viewer } from "./common/viewer.js";

const EVIDENCE_COUNT = 6;

function Answer({ answer, model, route }) {
  const isUnknown = answer.label === UNKNOWN;
  return html`
    <h2 class=${isUnknown ? "answer unknown" : "answer"}>${answer.label}</h2>
    ${isUnknown
      ? html`<p class="muted">None of the model's classes fits. The nearest is ${answer.nearest_class}.</p>`
      : model.classes.length > 1 && html`<${Meter} name="Confidence" fraction=${answer.confidence} />`}
    <${Meter} name="Unknown score" fraction=${answer.unknown_score} text=${answer.unknown_score.toFixed(2)} threshold=${model.threshold} />
    <h3>Nearest labelled images</h3>
    <div class="gallery">${answer.evidence.map((example) => html`
      <${Thumbnail} ...${example} onClick=${() => openViewer(example.image)}>
        <b>${example.label}</b><span>similarity ${example.similarity.toFixed(2)}</span>
      <//>`)}
    </div>
    <${Viewer} items=${answer.evidence} openImage=${route.open} />`;
}

export function RecogniseView({ model, route, onFile }) {
  const hasImage = route.upload || route.image;
  const picture = useQueryPicture(route, model.heatmap_colors && model.number);
  const predict = async (signal) =>
    hasImage && requestJson(`models/${model.number}/predict`, await buildQueryRequest(route, { explain: EVIDENCE_COUNT }, signal));
  const { data: answer, error } = useAsync(predict, [route.upload, route.image, model.threshold]);
  if (!hasImage) return html`<main class="page"><${FileChooser} large onFile=${onFile} /></main>`;
  return html`<main class="page split">
    <section class="query">
      <${FileChooser} onFile=${onFile} />
      ${picture.data && html`<${FittedImage} picture=${picture.data} name="Your image" />`}
      ${picture.data && model.heatmap_colors && html`<${HeatmapLegend} colors=${model.heatmap_colors} />`}
    </section>
    <section>
      ${error ? html`<${ErrorMessage} error=${error} />`
        : answer ? html`<${Answer} answer=${answer} model=${model} route=${route} />`
        : html`<${Placeholder} busy title="Predicting" />`}
    </section>
  </main>`;
}
