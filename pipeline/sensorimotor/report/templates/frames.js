// The camera panel of an episode: the stored frame nearest to the cursor, its heat map, and all the stored frames.

const MAX_HEAT_MAP_OPACITY = 0.7;

/** Return a canvas with one pixel for each cell of `heatMap`, which holds rows of values from 0 to 1. */
function createHeatMap(heatMap) {
  const size = { width: heatMap[0].length, height: heatMap.length };
  const canvas = createElement("canvas", { ...size, role: "img", "aria-label": "Heat map of the anomaly" });
  const context = canvas.getContext("2d");
  heatMap.forEach((row, y) => {
    row.forEach((value, x) => {
      context.fillStyle = `rgb(255 40 0 / ${MAX_HEAT_MAP_OPACITY * value})`;
      context.fillRect(x, y, 1, 1);
    });
  });
  return canvas;
}

class CameraPanel {
  constructor(episode) {
    this.episode = episode;
    this.frameSteps = episode.frames.map((frame) => frame.step);
    this.figure = createElement("figure", { id: "frame" });
    this.buttons = episode.frames.map((frame) => {
      const offset = formatOffset(episode.summary, frame.time, frame.step);
      const image = createElement("img", { src: getFrameUri(frame), alt: "" });
      return createElement("button", { onclick: () => updateState({ step: frame.step }) }, image, offset);
    });
    this.heatMapToggle = createElement("input", { type: "checkbox", checked: "", onchange: () => this.#showFrame() });
    const hasHeatMaps = episode.frames.some((frame) => frame.heatMap);
    this.element = createElement(
      "aside",
      { id: "camera", "aria-label": "Camera" },
      this.figure,
      hasHeatMaps ? createElement("label", {}, this.heatMapToggle, " Heat map: red marks what is unusual") : null,
      createElement("div", { class: "thumbnails" }, this.buttons),
      createElement("p", { class: "muted" }, `The page holds ${formatCount(episode.frames.length, "frame")} of this episode.`),
    );
  }

  /** Show the stored frame that is nearest to `step`. */
  showStep(step) {
    const frameIndex = findNearest(this.frameSteps, step);
    if (frameIndex === this.frameIndex) return;
    this.frameIndex = frameIndex;
    this.#showFrame();
  }

  #showFrame() {
    const { summary, frames } = this.episode;
    const frame = frames[this.frameIndex];
    const offset = formatOffset(summary, frame.time, frame.step);
    const image = createElement("img", { src: getFrameUri(frame), alt: `The frame at ${offset}` });
    const heatMap = frame.heatMap && this.heatMapToggle.checked ? createHeatMap(frame.heatMap) : null;
    const caption = `Nearest stored frame: ${offset}, ${frame.sourceFile}, row ${formatInteger(frame.sourceRow)}`;
    this.figure.replaceChildren(
      createElement("div", { class: "frame-image" }, image, heatMap),
      createElement("figcaption", {}, caption),
    );
    this.buttons.forEach((button, index) => button.setAttribute("aria-current", index === this.frameIndex));
    const button = this.buttons[this.frameIndex];
    const strip = button.parentElement;
    strip.scrollLeft += button.getBoundingClientRect().left - strip.getBoundingClientRect().left - strip.clientWidth / 3;
  }
}
