// The table of an episode's alarms.

const ALARM_TITLES = ["Starts at", "Timestamp", "Source", "Duration", "Peak", "Concept", "Blamed signals"];

/** Return the table of the alarms of `episode`. Each links to its plots, and calls `showPlots` when it is followed. */
function createAlarmSection(episode, showPlots) {
  const { summary, alarms } = episode;
  if (!summary.alarmCount) return createElement("p", {}, "This episode has no alarms.");
  const titles = ALARM_TITLES.map((title) => createElement("th", { scope: "col" }, title));
  const table = createElement(
    "table",
    { id: "alarms", class: "stacked labelled" },
    createElement("thead", {}, createElement("tr", {}, titles)),
    createElement("tbody", {}, alarms.map((alarm) => createAlarmRow(episode, alarm, showPlots))),
  );
  const isNormal = summary.status === "normal";
  const title = formatCount(summary.alarmCount, "alarm") + (isNormal ? ", which did not make the episode anomalous" : "");
  const omission = `The page holds only the ${formatInteger(alarms.length)} strongest. The table alarms has them all.`;
  return createElement(
    "details",
    { open: isNormal ? null : "" },
    createElement("summary", {}, title),
    alarms.length < summary.alarmCount ? createNotice(omission) : null,
    createScrollBox(table, alarms.length),
  );
}

function createAlarmRow(episode, alarm, showPlots) {
  const { summary, trial, steps, hasClock } = episode;
  const point = searchSorted(steps, alarm.start_step);
  const range = roundRange(episode.getAlarmRange(alarm));
  const changes = { ...range, step: alarm.start_step, signals: episode.selectSignals(alarm.blame) };
  const offset = formatOffset(summary, alarm.start_time, alarm.start_step);
  const href = formatEpisodeFragment(summary.episode, changes);
  const link = steps.length ? createElement("a", { href, onclick: () => setTimeout(showPlots) }, offset) : offset;
  const sourcePrefix = steps[point] === alarm.start_step ? "" : "before ";
  const duration = hasClock ? formatSeconds(alarm.to - alarm.from) : formatCount(alarm.to - alarm.from, "step");
  const concept = episode.concepts[point];
  const conceptCell = concept === undefined ? "unknown" : [createConceptSwatch(concept), String(concept)];
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, link),
    createElement("td", {}, hasClock ? formatTimestamp(alarm.start_time) : "no clock"),
    createElement("td", { class: "wide" }, steps.length ? sourcePrefix + episode.formatSource(point) : summary.sourceFile),
    createElement("td", { "data-label": "duration" }, duration),
    createElement("td", { "data-label": "peak" }, alarm.peak.toFixed(1)),
    createElement("td", { "data-label": "concept", title: trial.describeConcept(concept) }, conceptCell),
    createElement("td", { class: "wide" }, trial.formatColumns(alarm.blame)),
  );
}
