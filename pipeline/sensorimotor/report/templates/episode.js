// The view of one episode: its surprise and the chosen signals on one time axis, its frames and its alarms.

const ZOOM_FACTOR = 2;
const PAN_FRACTION = 0.25;
const MIN_RANGE_STEPS = 4;
const MAX_LISTED_SIGNALS = 300;
const KEYBOARD_HELP =
  "Drag to zoom, and click to choose a moment. With the plots focused, ← and → move the moment, Shift with them pans, " +
  "+ and − zoom, and 0 shows the whole episode.";

class EpisodeView {
  constructor(trial, summary, state) {
    this.episode = new EpisodeData(trial, summary);
    this.hasPoints = this.episode.steps.length > 0;
    this.panels = new Map();
    this.heading = createElement("h2", { tabindex: -1 }, `${summary.label} `, createStatusBadge(summary.status));
    this.element = createElement(
      "div",
      { id: "episode", "data-status": summary.status },
      this.#createNavigation(state),
      this.heading,
      createElement("p", {}, this.#describeVerdict()),
      this.#listOmissions().map(createNotice),
      this.hasPoints ? this.#createPlotSection() : null,
      this.#createAlarmSection(),
    );
  }

  update(state) {
    if (!this.hasPoints) return;
    const { episode } = this;
    const blame = [...episode.summary.blame, ...(episode.strongestAlarm?.blame ?? [])];
    this.signalNames = state.signals ?? episode.selectSignals([...new Set(blame)]);
    this.range = this.#clampRange(state.from ?? episode.extent.from, state.to ?? episode.extent.to);
    this.point = findNearest(episode.steps, state.step ?? episode.strongestAlarm?.start_step ?? 0);
    this.selectedStep = state.step ?? episode.steps[this.point];
    this.visiblePanels = [null, ...this.signalNames].map((name) => this.#getPanel(name));
    this.plotList.replaceChildren(...this.visiblePanels.map((panel) => panel.element));
    for (const checkbox of this.choices.querySelectorAll("input")) {
      checkbox.checked = this.signalNames.includes(checkbox.value);
    }
    this.drawPlots();
  }

  drawPlots() {
    if (!this.hasPoints) return;
    for (const panel of this.visiblePanels) panel.plot?.draw(this.range);
    this.#showMoment(null);
  }

  #createNavigation(state) {
    const { trial, summary } = this.episode;
    const summaries = listVisibleEpisodes(trial, state);
    const index = summaries.indexOf(summary);
    const createLink = (target, text) =>
      target && index >= 0 ? createElement("a", { href: formatEpisodeFragment(target.episode) }, text) : null;
    return createElement(
      "nav",
      { class: "toolbar", "aria-label": "Episodes" },
      createElement("a", { href: formatEpisodeFragment(null) }, "← All episodes"),
      createLink(summaries[index - 1], "Previous"),
      createLink(summaries[index + 1], "Next"),
    );
  }

  #describeVerdict() {
    const { trial, summary, stepRange, hasClock, outages } = this.episode;
    const duration = this.hasPoints && hasClock ? ` over ${formatSeconds(stepRange.to - stepRange.from)}` : "";
    const outageSentences = outages.map(({ from, to }) => {
      return ` Data is missing for ${formatSeconds(to - from)} ${from < stepRange.from ? "before" : "after"} it.`;
    });
    const blame = summary.blame.length ? ` It blames ${trial.formatColumns(summary.blame)}.` : "";
    return (
      `Episode ${summary.episode}, in ${summary.sourceFile}, has ${formatCount(summary.stepCount, "step")}${duration} ` +
      `and a score of ${summary.score.toFixed(2)}. ${summary.reason}${blame}${outageSentences.join("")}`
    );
  }

  /** Return a sentence for each way in which the page holds less than the whole episode. */
  #listOmissions() {
    const { summary, steps, signals, totalSignalCount } = this.episode;
    const advice = "To see more, apply the model to this log alone.";
    if (!this.hasPoints) return [`The page has no room for this episode's plots. ${advice}`];
    const omissions = [];
    if (steps.length < summary.stepCount) {
      omissions.push(
        `Downsampled: the plots show ${formatInteger(steps.length)} of ${formatCount(summary.stepCount, "step")}, each ` +
          "the most surprising of its interval, and more densely where the strongest alarms start.",
      );
    }
    if (!signals.size) omissions.push(`The page holds no signals of this episode. ${advice}`);
    else if (totalSignalCount === null) omissions.push("This run stores only excerpts of a few signals.");
    else if (signals.size < totalSignalCount) {
      omissions.push(`The page holds the ${signals.size} most relevant of ${formatCount(totalSignalCount, "signal")}.`);
    }
    return omissions;
  }

  #createPlotSection() {
    this.momentText = createElement("p", { id: "moment" });
    this.plotList = createElement("div", {
      id: "plots",
      tabindex: 0,
      role: "group",
      "aria-label": `Plots. ${KEYBOARD_HELP}`,
      onkeydown: (event) => this.#handleKey(event),
    });
    this.camera = this.episode.frames.length ? new CameraPanel(this.episode) : null;
    const actions = {
      "Zoom in": () => this.#zoom(1 / ZOOM_FACTOR),
      "Zoom out": () => this.#zoom(ZOOM_FACTOR),
      Earlier: () => this.#pan(-PAN_FRACTION),
      Later: () => this.#pan(PAN_FRACTION),
      "Whole episode": () => updateState({ from: null, to: null }),
    };
    const buttons = Object.entries(actions).map(([text, onclick]) => createElement("button", { onclick }, text));
    const axisHelp = this.episode.hasClock ? "seconds from the start of the log" : "steps, because the log has no clock";
    this.plotSection = createElement(
      "section",
      {},
      createElement("div", { class: "toolbar" }, buttons),
      this.#createSignalPicker(),
      this.#createLegend(),
      createElement("div", {}, this.momentText, this.plotList),
      this.#createConceptLegend(),
      createElement("p", { class: "muted" }, `The axis is in ${axisHelp}. ${KEYBOARD_HELP}`),
    );
    return createElement("div", { class: "columns" }, this.plotSection, this.camera?.element ?? null);
  }

  #createLegend() {
    const labels = { observed: "observed", expected: "expected", threshold: "threshold", alarm: "alarm", missing: "missing data" };
    const items = Object.entries(labels).map(([name, label]) =>
      createElement("li", {}, createElement("span", { class: `swatch ${name}` }), label),
    );
    return createElement("ul", { class: "legend", "aria-label": "Legend" }, items);
  }

  #createConceptLegend() {
    const concepts = [...new Set(this.episode.concepts)].sort((first, second) => first - second);
    const items = concepts.map((concept) =>
      createElement("li", {}, createConceptSwatch(concept), this.episode.trial.describeConcept(concept)),
    );
    return createElement("ul", { class: "legend", "aria-label": "Concepts in the strip under the surprise" }, items);
  }

  #createSignalPicker() {
    const { trial, signals } = this.episode;
    this.choices = createElement("div", { class: "choices" });
    const listChoices = (filter) => {
      const names = [...signals.keys()].filter((name) => trial.formatColumn(name).toLowerCase().includes(filter));
      const labels = names.slice(0, MAX_LISTED_SIGNALS).map((name) => {
        const checkbox = createElement("input", { type: "checkbox", value: name, onchange: () => this.#toggleSignal(name) });
        checkbox.checked = this.signalNames?.includes(name) ?? false;
        return createElement("label", {}, checkbox, ` ${trial.formatColumn(name)}`);
      });
      const omittedCount = names.length - labels.length;
      this.choices.replaceChildren(...labels, omittedCount ? `Filter to see ${formatInteger(omittedCount)} more.` : "");
    };
    listChoices("");
    if (!signals.size) return null;
    const filterInput = createElement("input", {
      type: "search",
      placeholder: "Filter signals",
      "aria-label": "Filter signals",
      oninput: (event) => listChoices(event.target.value.toLowerCase()),
    });
    const title = createElement("summary", {}, `Choose signals (${formatInteger(signals.size)}, the most relevant first)`);
    return createElement("details", { id: "signals" }, title, filterInput, this.choices);
  }

  #toggleSignal(name) {
    const otherNames = this.signalNames.filter((other) => other !== name);
    updateState({ signals: this.signalNames.includes(name) ? otherNames : [...otherNames, name] });
  }

  /** Return the header, plot and value formatter of the signal `name`, or of the surprise if `name` is null. */
  #getPanel(name) {
    if (!this.panels.has(name)) this.panels.set(name, name === null ? this.#createSurprisePanel() : this.#createSignalPanel(name));
    return this.panels.get(name);
  }

  #createSurprisePanel() {
    const { trial, surprise, concepts, outages } = this.episode;
    const content = { lines: { observed: surprise }, missingIntervals: outages, threshold: trial.threshold, hasConcepts: true };
    const formatPoint = (point) => `${surprise[point].toFixed(2)}; ${trial.describeConcept(concepts[point])}`;
    return this.#createPanel("Surprise (anomaly score)", content, formatPoint, null);
  }

  #createSignalPanel(name) {
    const { trial, signals, totalSignalCount } = this.episode;
    const title = trial.formatColumn(name);
    const removeSignal = () => {
      this.#toggleSignal(name);
      this.plotList.focus({ preventScroll: true });
    };
    const button = createElement("button", { "aria-label": `Remove ${title}`, onclick: removeSignal }, "×");
    if (!signals.has(name)) return this.#createPanel(title, null, () => "is not in the page for this episode", button);
    const signal = signals.get(name);
    const { observed, expected } = signal;
    const missingIntervals = [...this.episode.findMissingIntervals(signal), ...this.episode.outages];
    const absentText = totalSignalCount === null ? "not stored" : "missing";
    const formatPoint = (point) => {
      const observedText = Number.isNaN(observed[point]) ? absentText : formatValue(observed[point]);
      return `${observedText}; ${Number.isNaN(expected[point]) ? "no expected value" : `expected ${formatValue(expected[point], 4)}`}`;
    };
    return this.#createPanel(title, { lines: { expected, observed }, missingIntervals }, formatPoint, button);
  }

  #createPanel(title, content, formatPoint, button) {
    const { positions, steps } = this.episode;
    const handlers = {
      onHover: (x) => this.#showMoment(x === null ? null : findNearest(positions, x)),
      onSelect: (x) => updateState({ step: steps[findNearest(positions, x)] }, { replace: true }),
      onZoom: (from, to) => this.#setRange(from, to),
    };
    const plot = content && new Plot(this.episode, content, `Plot of ${title}`, handlers);
    const valueText = createElement("span", { class: "muted" });
    const header = createElement("div", { class: "plot-header" }, createElement("strong", {}, title), valueText, button);
    return { element: createElement("div", { class: "plot" }, header, plot?.element ?? null), plot, valueText, formatPoint };
  }

  /** Show the values at `hoveredPoint`, or at the chosen moment if it is null. */
  #showMoment(hoveredPoint) {
    const { episode } = this;
    const point = hoveredPoint ?? this.point;
    const step = `step ${formatInteger(episode.steps[point])}`;
    const times = [`${formatSeconds(episode.positions[point])} into the log`, `timestamp ${formatTimestamp(episode.times[point])}`];
    this.momentText.textContent = [...(episode.hasClock ? times : []), episode.formatSource(point), step].join(" · ");
    for (const panel of this.visiblePanels) {
      panel.valueText.textContent = panel.formatPoint(point);
      panel.plot?.showCursor(episode.positions[point]);
    }
    this.camera?.showStep(hoveredPoint === null ? this.selectedStep : episode.steps[point]);
  }

  /** Return the range from `from` to `to`, moved and resized to lie within the episode. */
  #clampRange(from, to) {
    const { extent, stepLength } = this.episode;
    const width = clamp(to - from, MIN_RANGE_STEPS * stepLength, extent.to - extent.from);
    const start = clamp(from, extent.from, extent.to - width);
    return { from: start, to: start + width };
  }

  #setRange(from, to, options = {}) {
    updateState(roundRange(this.#clampRange(from, to)), options);
  }

  /** Scale the range by `factor`, about the chosen moment if it is visible. */
  #zoom(factor) {
    const { from, to } = this.range;
    const position = this.episode.positions[this.point];
    const center = position >= from && position <= to ? position : (from + to) / 2;
    const radius = (factor * (to - from)) / 2;
    this.#setRange(center - radius, center + radius);
  }

  #pan(fraction, options = {}) {
    const shift = fraction * (this.range.to - this.range.from);
    this.#setRange(this.range.from + shift, this.range.to + shift, options);
  }

  /** Move the chosen moment by `direction` points, and the range with it if it would leave the range. */
  #moveMoment(direction) {
    const { steps, positions } = this.episode;
    const { from, to } = this.range;
    const point = clamp(this.point + direction, 0, steps.length - 1);
    const isVisible = positions[point] >= from && positions[point] <= to;
    const radius = (to - from) / 2;
    const range = isVisible ? {} : roundRange(this.#clampRange(positions[point] - radius, positions[point] + radius));
    updateState({ step: steps[point], ...range }, { replace: true });
  }

  #handleKey(event) {
    if (event.target !== this.plotList || event.ctrlKey || event.altKey || event.metaKey) return;
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (direction && event.shiftKey) this.#pan(direction * PAN_FRACTION, { replace: true });
    else if (direction) this.#moveMoment(direction);
    else if (event.key === "+" || event.key === "=") this.#zoom(1 / ZOOM_FACTOR);
    else if (event.key === "-") this.#zoom(ZOOM_FACTOR);
    else if (event.key === "0") updateState({ from: null, to: null });
    else return;
    event.preventDefault();
  }

  #createAlarmSection() {
    const showPlots = () => {
      this.plotSection?.scrollIntoView();
      this.plotList?.focus({ preventScroll: true });
    };
    return createAlarmSection(this.episode, showPlots);
  }
}

/** Return `range` to the nearest microsecond, which keeps the URL short. */
function roundRange({ from, to }) {
  return { from: Number(from.toFixed(6)), to: Number(to.toFixed(6)) };
}
