// The overview of one trial: its summary, the table of its episodes, what was not checked, and its concepts.

const STATUSES = ["anomalous", "uncertain", "normal"];
const LEADING_FINDING_COUNT = 2;
const MAX_LISTED_BLAME = 3;
const TEXT_COLLATOR = new Intl.Collator("en", { numeric: true });

/** The columns of the table of episodes. A sort value of null comes last in either order. */
const EPISODE_COLUMNS = [
  { key: "name", title: "Episode", getSortValue: (summary) => summary.label },
  { key: "status", title: "Status", getSortValue: (summary) => summary.rank },
  { key: "score", title: "Score", getSortValue: (summary) => summary.score, isDescending: true },
  { key: "first_alarm", title: "First alarm", getSortValue: (summary) => getAlarmPosition(summary, summary.firstAlarm) },
  { key: "strongest_alarm", title: "Strongest", getSortValue: (summary) => getAlarmPosition(summary, summary.strongestAlarm) },
  { key: "alarms", title: "Alarms", getSortValue: (summary) => summary.alarmCount, isDescending: true },
  { key: "steps", title: "Steps", getSortValue: (summary) => summary.stepCount, isDescending: true },
  { key: "blame", title: "Blamed signals", getSortValue: (summary) => summary.blame.join() || null },
];

function getAlarmPosition(summary, alarm) {
  if (!alarm) return null;
  return alarm.start_time === null ? alarm.start_step : alarm.start_time - summary.logStart;
}

function formatAlarmStart(summary, alarm) {
  return alarm ? formatOffset(summary, alarm.start_time, alarm.start_step) : "none";
}

/** Return the column by which `state` sorts the episodes, and the order as `aria-sort` names it. */
function getSortOrder(state) {
  const column = EPISODE_COLUMNS.find(({ key }) => key === state.sort) ?? EPISODE_COLUMNS[1];
  const isDescending = state.order ? state.order === "descending" : column.isDescending;
  return { column, order: isDescending ? "descending" : "ascending" };
}

/** Return the episodes of `trial` that pass the filters of `state`, in its order. */
function listVisibleEpisodes(trial, state) {
  const filter = (state.filter ?? "").trim().toLowerCase();
  const summaries = trial.summaries.filter((summary) => {
    const texts = [summary.label, summary.sourceFile, summary.status ?? "", trial.formatColumns(summary.blame)];
    return (!state.status || summary.status === state.status) && texts.some((text) => text.toLowerCase().includes(filter));
  });
  const { column, order } = getSortOrder(state);
  return summaries.sort((firstSummary, secondSummary) => {
    const first = column.getSortValue(firstSummary);
    const second = column.getSortValue(secondSummary);
    if (first === null || second === null) return (first === null) - (second === null);
    const difference = typeof first === "string" ? TEXT_COLLATOR.compare(first, second) : first - second;
    return order === "descending" ? -difference : difference;
  });
}

class Overview {
  constructor(trial) {
    this.trial = trial;
    this.rows = new Map();
    this.hasOneFile = new Set(trial.summaries.map((summary) => summary.sourceFile)).size === 1;
    this.body = createElement("tbody");
    this.countText = createElement("span", { class: "muted", role: "status" });
    this.conceptList = createElement("div");
    this.headers = EPISODE_COLUMNS.map((column) => {
      const button = createElement("button", { onclick: () => this.#sortBy(column) }, column.title);
      return createElement("th", { scope: "col" }, button);
    });
    const head = createElement("thead", {}, createElement("tr", {}, this.headers));
    const table = createElement("table", { id: "episodes", class: "stacked" }, head, this.body);
    const episodeSection = createElement(
      "section",
      {},
      createElement("h2", {}, "Episodes"),
      this.#createFilters(),
      createElement("p", { class: "muted" }, this.#describeTable()),
      createScrollBox(table, trial.summaries.length),
      trial.summaries.length < trial.episodeCount ? createNotice(this.#describeOmittedEpisodes()) : null,
    );
    const paragraphs = trial.findings.map((finding) => createElement("p", {}, trial.addAngles(finding)));
    const furtherParagraphs = paragraphs.slice(LEADING_FINDING_COUNT);
    const furtherFindings = furtherParagraphs.length
      ? createElement("details", {}, createElement("summary", {}, "More findings"), furtherParagraphs)
      : null;
    this.element = createElement(
      "div",
      { id: "overview" },
      createElement("div", { class: "summary" }, paragraphs.slice(0, LEADING_FINDING_COUNT), furtherFindings),
      createElement("div", { class: "columns" }, episodeSection, this.#createProblemList()),
      createElement("h2", {}, "What it was doing"),
      this.conceptList,
      createElement("h2", {}, "What was read"),
      trial.readingNotes.map((note) => createElement("p", { class: "muted" }, note)),
    );
  }

  update(state) {
    const { column, order } = getSortOrder(state);
    this.headers.forEach((header, index) => {
      header.setAttribute("aria-sort", EPISODE_COLUMNS[index] === column ? order : "none");
    });
    this.filterInput.value = state.filter ?? "";
    this.statusSelect.value = state.status ?? "";
    const summaries = listVisibleEpisodes(this.trial, state);
    this.body.replaceChildren(...summaries.map((summary) => this.#getRow(summary)));
    this.countText.textContent = `${formatInteger(summaries.length)} of ${formatCount(this.trial.episodeCount, "episode")}`;
    this.conceptList.replaceChildren(...this.trial.concepts.map((concept) => this.#createConcept(concept)));
  }

  /** Move the focus to the link of `episode`, so that a user who returns from it continues where they were. */
  focusEpisode(episode) {
    this.rows.get(episode)?.querySelector("a").focus();
  }

  #sortBy(column) {
    const current = getSortOrder(readState());
    const reversedOrder = current.order === "ascending" ? "descending" : "ascending";
    updateState({ sort: column.key, order: current.column === column ? reversedOrder : null }, { replace: true });
  }

  #createFilters() {
    this.filterInput = createElement("input", {
      type: "search",
      placeholder: "Name, file or signal",
      "aria-label": "Filter episodes",
      oninput: (event) => updateState({ filter: event.target.value }, { replace: true }),
    });
    this.statusSelect = createElement(
      "select",
      { "aria-label": "Status", onchange: (event) => updateState({ status: event.target.value }, { replace: true }) },
      createElement("option", { value: "" }, "Any status"),
      STATUSES.map((status) => createElement("option", {}, status)),
    );
    return createElement("div", { class: "toolbar" }, this.filterInput, this.statusSelect, this.countText);
  }

  #describeTable() {
    return (
      "A higher score is more anomalous. An alarm is a run of steps above the threshold, and a normal episode has a " +
      "few by chance. The first and the strongest are timed from the start of the log."
    );
  }

  #describeOmittedEpisodes() {
    const count = formatInteger(this.trial.summaries.length);
    return `The page lists only the ${count} most anomalous episodes. The table episode_scores has them all.`;
  }

  #getRow(summary) {
    if (!this.rows.has(summary.episode)) this.rows.set(summary.episode, this.#createRow(summary));
    const row = this.rows.get(summary.episode);
    row.querySelector("a").href = formatEpisodeFragment(summary.episode);
    return row;
  }

  #createRow(summary) {
    const isFileNamed = this.hasOneFile || summary.label.includes(summary.sourceFile);
    const file = isFileNamed ? null : createElement("span", { class: "muted" }, ` in ${summary.sourceFile}`);
    const omittedCount = summary.blame.length - MAX_LISTED_BLAME;
    const blame = this.trial.formatColumns(summary.blame.slice(0, MAX_LISTED_BLAME));
    return createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, createElement("a", {}, summary.label), file),
      createElement("td", {}, createStatusBadge(summary.status)),
      createElement("td", { "data-label": "score" }, summary.score.toFixed(2)),
      createElement("td", { "data-label": "first alarm" }, formatAlarmStart(summary, summary.firstAlarm)),
      createElement("td", { "data-label": "strongest" }, formatAlarmStart(summary, summary.strongestAlarm)),
      createElement("td", { "data-label": "alarms" }, formatInteger(summary.alarmCount)),
      createElement("td", { "data-label": "steps" }, formatInteger(summary.stepCount)),
      createElement("td", { class: "wide" }, omittedCount > 0 ? `${blame} and ${omittedCount} more` : blame || null),
    );
  }

  /** Return the list of the files that were not wholly checked and of the outages, or null if there are none. */
  #createProblemList() {
    const { uncheckedFiles, uncheckedFileCount, outages, outageCount } = this.trial;
    const createItem = (file, text) => createElement("li", {}, createElement("strong", {}, file), `: ${text}`);
    const fileItems = uncheckedFiles.map((file) => {
      const rows = file.unchecked_row_count === null ? "part of it" : formatCount(file.unchecked_row_count, "row");
      return createItem(file.source_file, `${file.status === "read" ? `${rows} not checked` : file.status} (${file.reason})`);
    });
    const logStarts = new Map(this.trial.summaries.map((summary) => [summary.sourceFile, summary.logStart]));
    const outageItems = outages.map((outage) => {
      const duration = formatSeconds(outage.end_time - outage.start_time);
      const logStart = logStarts.get(outage.source_file);
      const start = Number.isFinite(logStart)
        ? `${formatSeconds(outage.start_time - logStart)} into the log`
        : `the timestamp ${formatTimestamp(outage.start_time)}`;
      return createItem(outage.source_file, `no data for ${duration}, from ${start}`);
    });
    const items = [...fileItems, ...outageItems];
    if (!items.length) return null;
    const omittedCount = uncheckedFileCount + outageCount - items.length;
    return createElement(
      "aside",
      { id: "unchecked" },
      createElement("h2", {}, "Not checked"),
      createElement("ul", { tabindex: 0 }, items),
      omittedCount ? createNotice(`The tables files and outages have ${formatInteger(omittedCount)} more.`) : null,
    );
  }

  #createConcept(concept) {
    const links = concept.moments.flatMap((moment) => {
      const summary = this.trial.summariesByEpisode.get(moment.episode);
      if (!summary) return [];
      const frame = this.trial.getFrames(summary).find(({ step }) => step === moment.step);
      const signals = concept.signals.length ? concept.signals : null;
      const href = formatEpisodeFragment(moment.episode, { step: moment.step, signals });
      const offset = formatOffset(summary, moment.time, moment.step);
      const text = `${/^\d+$/.test(summary.label) ? "episode " : ""}${summary.label} at ${offset}`;
      const content = frame ? createElement("img", { src: getFrameUri(frame), alt: text, title: text }) : text;
      return createElement("a", { href }, content);
    });
    const duration =
      concept.mean_seconds === null ? formatCount(Math.round(concept.mean_steps), "step") : `${formatValue(concept.mean_seconds, 3)} s`;
    const statistics = `${Math.round(100 * concept.share)}% of the steps, for ${duration} at a time`;
    return createElement(
      "div",
      { class: "concept" },
      createConceptSwatch(concept.concept),
      `Concept ${concept.concept}: ${this.trial.addAngles(concept.description)} `,
      createElement("span", { class: "muted" }, `(${statistics})`),
      createElement("div", { class: "thumbnails" }, links),
    );
  }
}
