// Decoding the data that review.py and review_episodes.py write. A reference is an index into `entries`.

const LEAD_STEPS = 100;
const TRAIL_STEPS = 40;
const OUTAGE_MARGIN_FRACTION = 0.12;
const DEFAULT_SIGNAL_COUNT = 3;
/** A beam, such as scan7, or a sector, such as scan0 to scan19. */
const SECTOR_NAME_PATTERN = /([^\s,;]+?)\d+\b(?: to \1\d+\b)?/g;

function decodeArray(text, ArrayType) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return new ArrayType(bytes.buffer);
}

/** One trial's verdicts and details. Its `summaries` are ordered with the most anomalous episode first. */
class TrialData {
  constructor(stored, entries) {
    Object.assign(this, stored);
    this.entries = entries;
    for (const [key, index] of Object.entries(stored.details)) this[key] = entries[index] ?? [];
    this.summaries = stored.episodes.map((references, rank) => ({ ...entries[references.summary], references, rank }));
    this.summariesByEpisode = new Map(this.summaries.map((summary) => [summary.episode, summary]));
    this.sectorsByColumn = new Map(this.sectors.map((sector) => [sector.column, sector]));
  }

  /** Return the name of a column or a signal, followed by its angles if it is a sector of a scan. */
  formatColumn(name) {
    const sector = this.sectorsByColumn.get(name);
    if (!sector) return name;
    const angles = new Set([sector.start_degrees, sector.end_degrees].map((degrees) => `${Math.round(degrees)}°`));
    return `${name} (${[...angles].join(" to ")})`;
  }

  formatColumns(names) {
    return names.map((name) => this.formatColumn(name)).join(", ");
  }

  /** Return `text` with the angles after each sector of a scan that it names. */
  addAngles(text) {
    if (!this.sectors.length) return text;
    return text.replace(SECTOR_NAME_PATTERN, (name) => this.formatColumn(name));
  }

  describeConcept(number) {
    const concept = this.concepts.find((candidate) => candidate.concept === number);
    return `concept ${number}: ${this.addAngles(concept?.description ?? "no description")}`;
  }

  getFrames(summary) {
    return this.entries[summary.references.frames] ?? [];
  }
}

/** One episode's plotted points. A position is in seconds from the log's start or, with no clock, in steps. */
class EpisodeData {
  constructor(trial, summary) {
    this.trial = trial;
    this.summary = summary;
    const { references } = summary;
    const timeline = trial.entries[references.timeline] ?? {};
    this.steps = decodeArray(timeline.step ?? "", Float64Array);
    this.times = decodeArray(timeline.time ?? "", Float64Array);
    this.sourceRows = decodeArray(timeline.source_row ?? "", Uint32Array);
    this.files = timeline.files ?? [];
    this.fileStarts = timeline.fileStarts ?? [];
    this.surprise = decodeArray(timeline.surprise ?? "", Float32Array);
    this.concepts = decodeArray(timeline.concept ?? "", Uint8Array);
    this.hasClock = summary.logStart !== null && this.times.every(Number.isFinite);
    this.positions = this.hasClock ? this.times.map((time) => time - summary.logStart) : this.steps;
    const length = this.positions.at(-1) - this.positions[0];
    this.stepLength = length / (this.steps.at(-1) - this.steps[0]) || 1;
    this.stepRange = { from: this.positions[0], to: this.positions.at(-1) + this.stepLength };

    this.alarms = (trial.entries[references.alarms] ?? []).map((alarm) => ({
      ...alarm,
      from: this.hasClock ? alarm.start_time - summary.logStart : alarm.start_step,
      to: this.hasClock ? alarm.end_time - summary.logStart : alarm.end_step,
    }));
    this.strongestAlarm = this.alarms.reduce((best, alarm) => (alarm.peak > best.peak ? alarm : best), this.alarms[0]);
    this.segments = this.#findRuns(this.concepts).map((run) => ({ ...run, concept: run.value }));
    this.outages = this.#findAdjacentOutages();
    const margin = OUTAGE_MARGIN_FRACTION * (this.stepRange.to - this.stepRange.from);
    this.extent = {
      from: Math.max(Math.min(this.stepRange.from, ...this.outages.map(({ from }) => from)), this.stepRange.from - margin),
      to: Math.min(Math.max(this.stepRange.to, ...this.outages.map(({ to }) => to)), this.stepRange.to + margin),
    };
    this.frames = trial.getFrames(summary);
    this.#decodeSignals(trial.entries[references.signalNames], trial.entries[references.signalValues]);
  }

  /** Return the outages of the log that end at this episode's first step or start at its last. */
  #findAdjacentOutages() {
    const { logStart } = this.summary;
    const isNear = (time, stepTime) => Math.abs(time - stepTime) < this.stepLength / 2;
    return this.trial.outages
      .filter((outage) => this.files.includes(outage.source_file))
      .filter((outage) => isNear(outage.end_time, this.times[0]) || isNear(outage.start_time, this.times.at(-1)))
      .map((outage) => ({ from: outage.start_time - logStart, to: outage.end_time - logStart }));
  }

  #decodeSignals(storedNames, storedValues) {
    this.signals = new Map();
    this.totalSignalCount = storedNames?.totalCount ?? null;
    if (!storedNames || !storedValues || !this.steps.length) return;
    const values = decodeArray(storedValues.value, Float32Array);
    const expected = decodeArray(storedValues.expected, Float32Array);
    storedNames.names.forEach((name, index) => {
      const start = storedNames.rows[index] * this.steps.length;
      const end = start + this.steps.length;
      const column = storedNames.columns[index] ?? name;
      this.signals.set(name, { name, column, observed: values.subarray(start, end), expected: expected.subarray(start, end) });
    });
  }

  /** Return the position range, first point and point count of each run of equal `values`. */
  #findRuns(values) {
    const runs = [];
    values.forEach((value, point) => {
      if (value !== runs.at(-1)?.value) runs.push({ value, point, count: 0, from: this.positions[point] });
      runs.at(-1).to = this.positions[point + 1] ?? this.stepRange.to;
      runs.at(-1).count++;
    });
    return runs;
  }

  /** Return the intervals in which `signal` has no value. */
  findMissingIntervals(signal) {
    // Without a total count, the run stores only excerpts, so a gap does not mean that the log lacks a value.
    if (this.totalSignalCount === null) return [];
    // A change per step has no value at the first step, and an action's indicator has none at the last.
    const isAtEdge = (run) => run.count === 1 && (run.point === 0 || run.point === this.steps.length - 1);
    return this.#findRuns(signal.observed.map(Number.isNaN)).filter((run) => run.value && !isAtEdge(run));
  }

  /** Return the names of the strongest signal of each of the first few `columns`, or of the most relevant signals. */
  selectSignals(columns) {
    const signals = [...this.signals.values()];
    const blamedSignals = columns.flatMap((column) => signals.find((signal) => signal.column === column) ?? []);
    return (blamedSignals.length ? blamedSignals : signals).slice(0, DEFAULT_SIGNAL_COUNT).map((signal) => signal.name);
  }

  /** Return a range around `alarm` that starts well before it, so that the onset is visible. */
  getAlarmRange(alarm) {
    const duration = alarm.to - alarm.from;
    const from = alarm.from - Math.max(LEAD_STEPS * this.stepLength, duration);
    const to = alarm.to + Math.max(TRAIL_STEPS * this.stepLength, duration / 4);
    return { from: Math.max(from, this.extent.from), to: Math.min(to, this.extent.to) };
  }

  /** Return the file and row of `point`, or only the file if the step has no row of its own. */
  formatSource(point) {
    const row = this.sourceRows[point];
    const file = this.files[this.fileStarts.findLastIndex((start) => start <= point)];
    return row ? `${file}, row ${formatInteger(row)}` : file;
  }
}
