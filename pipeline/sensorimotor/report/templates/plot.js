// A canvas line plot over an episode's time axis, with its alarms and its missing data.

const MARGINS = { left: 58, right: 10, top: 4, bottom: 20 };
const CONCEPT_STRIP_HEIGHT = 12;
const MIN_DRAG_PIXELS = 6;
const MIN_BAND_PIXELS = 2;
const HATCH_PIXELS = 7;
const PIXELS_PER_TIME_TICK = 90;
const LINE_STYLES = { observed: { width: 1.5, dash: [] }, expected: { width: 1.3, dash: [5, 3] } };

/** Return about `count` round values from `low` to `high`. */
function computeTicks(low, high, count) {
  const roughStep = (high - low) / count;
  const magnitude = 10 ** Math.floor(Math.log10(roughStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= 0.75 * roughStep);
  const firstMultiple = Math.ceil(low / step);
  const length = Math.floor(high / step) - firstMultiple + 1;
  return Array.from({ length }, (_, index) => (firstMultiple + index) * step);
}

class Plot {
  /**
   * Plot `content` over the time axis of the `EpisodeData` `episode`.
   *
   * `content` has `lines`, which maps a key of LINE_STYLES to a value for each point, and `missingIntervals`. It may
   * have a `threshold`, and `hasConcepts`. `handlers` has onHover(x or null), onSelect(x) and onZoom(from, to).
   */
  constructor(episode, content, label, handlers) {
    this.episode = episode;
    this.content = content;
    this.canvas = createElement("canvas", { role: "img", "aria-label": label });
    this.cursor = createElement("div", { class: "cursor", hidden: "" });
    this.selection = createElement("div", { class: "selection", hidden: "" });
    this.element = createElement("div", { class: "plot-area" }, this.canvas, this.cursor, this.selection);
    this.#listenToPointer(handlers);
  }

  /** Draw the part of the episode from `from` to `to`. */
  draw({ from, to }) {
    this.from = from;
    this.to = to;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    this.right = width - MARGINS.right;
    this.axisY = height - MARGINS.bottom;
    this.bottom = this.axisY - (this.content.hasConcepts ? CONCEPT_STRIP_HEIGHT + 2 : 0);
    this.style = getComputedStyle(this.canvas);
    const { positions } = this.episode;
    this.firstPoint = Math.max(searchSorted(positions, from) - 1, 0);
    this.lastPoint = searchSorted(positions, to);
    this.#fitValueRange();

    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    this.#drawAxes(context);
    context.beginPath();
    context.rect(MARGINS.left, 0, this.right - MARGINS.left, this.axisY);
    context.clip();
    this.#drawAlarms(context);
    this.#drawMissingIntervals(context);
    if (this.content.hasConcepts) this.#drawConcepts(context);
    if (this.content.threshold) this.#drawThreshold(context);
    for (const [name, values] of Object.entries(this.content.lines)) this.#drawLine(context, name, values);
  }

  showCursor(x) {
    this.cursor.hidden = x < this.from || x > this.to;
    this.cursor.style.left = `${this.#toPixelX(x)}px`;
  }

  #toPixelX(x) {
    return MARGINS.left + ((x - this.from) / (this.to - this.from)) * (this.right - MARGINS.left);
  }

  #toPixelY(value) {
    return this.bottom - ((value - this.low) / (this.high - this.low)) * (this.bottom - MARGINS.top);
  }

  #getColor(name) {
    return this.style.getPropertyValue(`--${name}`);
  }

  #fitValueRange() {
    let low = this.content.threshold ? 0 : Infinity;
    let high = this.content.threshold ?? -Infinity;
    for (const values of Object.values(this.content.lines)) {
      for (const value of values.subarray(this.firstPoint, this.lastPoint + 1)) {
        if (value < low) low = value;
        if (value > high) high = value;
      }
    }
    this.hasValues = low <= high;
    const magnitude = Math.max(Math.abs(low), Math.abs(high));
    // The expected value of a signal that stays at 0 is rounding error, which must not fill the plot.
    const isRoundingError = magnitude < 1e-6 && !this.content.lines.observed.some(Boolean);
    const padding = isRoundingError ? 1 : Math.max(0.06 * (high - low), 1e-6 * magnitude) || 1;
    this.low = this.hasValues ? low - padding : 0;
    this.high = this.hasValues ? high + padding : 1;
  }

  #drawAxes(context) {
    const valueTicks = this.hasValues ? computeTicks(this.low, this.high, 3) : [];
    context.textAlign = "right";
    context.textBaseline = "middle";
    for (const value of valueTicks) {
      const y = Math.round(this.#toPixelY(value));
      context.fillStyle = this.#getColor("border");
      context.fillRect(MARGINS.left, y, this.right - MARGINS.left, 0.5);
      context.fillStyle = this.#getColor("muted");
      context.fillText(formatValue(value, 7), MARGINS.left - 5, Math.max(y, 6), MARGINS.left - 6);
    }
    context.fillStyle = this.#getColor("muted");
    context.fillRect(MARGINS.left, this.axisY, this.right - MARGINS.left, 1);
    context.textAlign = "center";
    const tickCount = Math.max(2, (this.right - MARGINS.left) / PIXELS_PER_TIME_TICK);
    for (const x of computeTicks(this.from, this.to, tickCount)) {
      const text = `${Number(x.toFixed(6))}${this.episode.hasClock ? " s" : ""}`;
      const maxCenter = this.right + MARGINS.right - context.measureText(text).width / 2;
      context.fillRect(this.#toPixelX(x), this.axisY, 1, 4);
      context.fillText(text, Math.min(this.#toPixelX(x), maxCenter), this.axisY + 13);
    }
  }

  /** Return the left edge and the width, in pixels, of each visible one of `intervals`. */
  #toBands(intervals) {
    const visibleIntervals = intervals.filter(({ from, to }) => to >= this.from && from <= this.to);
    return visibleIntervals.map(({ from, to }) => {
      const left = this.#toPixelX(Math.max(from, this.from));
      return [left, Math.max(this.#toPixelX(Math.min(to, this.to)) - left, MIN_BAND_PIXELS)];
    });
  }

  #drawAlarms(context) {
    context.save();
    context.beginPath();
    for (const [left, width] of this.#toBands(this.episode.alarms)) context.rect(left, 0, width, this.bottom);
    context.fillStyle = this.#getColor("alarm");
    context.globalAlpha = 0.18;
    context.fill();
    context.restore();
  }

  #drawMissingIntervals(context) {
    const bands = this.#toBands(this.content.missingIntervals);
    context.save();
    context.beginPath();
    for (const [left, width] of bands) context.rect(left, 0, width, this.bottom);
    context.clip();
    context.beginPath();
    for (let x = MARGINS.left; x < this.right + this.bottom; x += HATCH_PIXELS) {
      context.moveTo(x, 0);
      context.lineTo(x - this.bottom, this.bottom);
    }
    context.strokeStyle = this.#getColor("muted");
    context.globalAlpha = 0.55;
    context.stroke();
    context.restore();
    const textWidth = context.measureText("missing").width + 8;
    for (const [left, width] of bands.filter(([, width]) => width > textWidth)) {
      context.fillStyle = this.#getColor("background");
      context.fillRect(left + (width - textWidth) / 2, 4, textWidth, 16);
      context.fillStyle = this.#getColor("text");
      context.fillText("missing", left + width / 2, 12);
    }
  }

  #drawConcepts(context) {
    for (const segment of this.episode.segments) {
      if (segment.to < this.from || segment.from > this.to) continue;
      const left = this.#toPixelX(Math.max(segment.from, this.from));
      const width = this.#toPixelX(Math.min(segment.to, this.to)) - left;
      context.fillStyle = getConceptColor(segment.concept);
      context.fillRect(left, this.axisY - CONCEPT_STRIP_HEIGHT, width + 0.5, CONCEPT_STRIP_HEIGHT);
    }
  }

  #drawThreshold(context) {
    const y = this.#toPixelY(this.content.threshold);
    context.beginPath();
    context.moveTo(MARGINS.left, y);
    context.lineTo(this.right, y);
    context.setLineDash([2, 3]);
    context.strokeStyle = this.#getColor("muted");
    context.stroke();
  }

  /** Draw `values` as a line that breaks at each NaN. Points that share a pixel column become one vertical stroke. */
  #drawLine(context, name, values) {
    context.beginPath();
    let column = null;
    const flushColumn = () => {
      if (column) for (const y of [column.top, column.bottom, column.last]) context.lineTo(column.x + 0.01, y);
    };
    for (let point = this.firstPoint; point <= this.lastPoint; point++) {
      const x = this.#toPixelX(this.episode.positions[point]);
      const y = this.#toPixelY(values[point]);
      if (column && x - column.x < 0.5 && !Number.isNaN(y)) {
        column.top = Math.min(column.top, y);
        column.bottom = Math.max(column.bottom, y);
        column.last = y;
        continue;
      }
      flushColumn();
      if (column) context.lineTo(x, y);
      else context.moveTo(x, y);
      column = Number.isNaN(y) ? null : { x, top: y, bottom: y, last: y };
    }
    flushColumn();
    context.lineJoin = "round";
    context.lineCap = LINE_STYLES[name].dash.length ? "butt" : "round";
    context.lineWidth = LINE_STYLES[name].width;
    context.setLineDash(LINE_STYLES[name].dash);
    context.strokeStyle = this.#getColor(name);
    context.stroke();
  }

  #listenToPointer({ onHover, onSelect, onZoom }) {
    let dragStart = null;
    const getPixel = (event) => clamp(event.clientX - this.canvas.getBoundingClientRect().left, MARGINS.left, this.right);
    const toX = (pixel) => this.from + ((pixel - MARGINS.left) / (this.right - MARGINS.left)) * (this.to - this.from);
    const endDrag = () => {
      dragStart = null;
      this.selection.hidden = true;
    };
    this.element.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      dragStart = getPixel(event);
      this.element.setPointerCapture(event.pointerId);
    });
    this.element.addEventListener("pointermove", (event) => {
      const pixel = getPixel(event);
      onHover(toX(pixel));
      if (dragStart === null) return;
      this.selection.hidden = false;
      this.selection.style.left = `${Math.min(dragStart, pixel)}px`;
      this.selection.style.width = `${Math.abs(pixel - dragStart)}px`;
    });
    this.element.addEventListener("pointerup", (event) => {
      if (dragStart === null) return;
      const [left, right] = [dragStart, getPixel(event)].sort((first, second) => first - second);
      endDrag();
      if (right - left < MIN_DRAG_PIXELS) onSelect(toX(left));
      else onZoom(toX(left), toX(right));
    });
    this.element.addEventListener("pointercancel", endDrag);
    this.element.addEventListener("pointerleave", () => onHover(null));
  }
}
