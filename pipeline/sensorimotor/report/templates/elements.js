// Creating elements and formatting values. Text always becomes a text node, so it is never parsed as HTML.

const MAX_UNSCROLLED_ROWS = 40;
const CONCEPT_COLORS = [
  "#56b4e9", "#e6c229", "#009e73", "#cc79a7", "#7a6fd0", "#8c8c8c", "#99c46b",
  "#8c564b", "#17becf", "#f4a6a6", "#2f5f9f", "#c9b2d6", "#b8770b", "#5d7a2f",
];

/** Return a new `tag` element. An attribute that starts with "on" is an event listener, and a null child is skipped. */
function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null) element.setAttribute(name, value);
  }
  for (const child of children.flat()) {
    if (child !== null) element.append(child);
  }
  return element;
}

function createNotice(text) {
  return createElement("p", { class: "notice" }, text);
}

/** Return a container for `table`. Its height is limited only if `rowCount` rows would push the rest far down. */
function createScrollBox(table, rowCount) {
  return createElement("div", { class: rowCount > MAX_UNSCROLLED_ROWS ? "scroll" : "scroll whole" }, table);
}

function createStatusBadge(status) {
  return createElement("span", { class: `status ${status ?? "muted"}` }, status ?? "not judged");
}

function createConceptSwatch(concept) {
  return createElement("span", { class: "swatch", style: `background: ${getConceptColor(concept)}` });
}

function getConceptColor(concept) {
  return CONCEPT_COLORS[concept % CONCEPT_COLORS.length];
}

function getFrameUri(frame) {
  return `data:image/jpeg;base64,${frame.jpeg}`;
}

function formatInteger(value) {
  return value.toLocaleString("en-US");
}

function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function formatValue(value, digitCount = 6) {
  const rounded = Number(value.toPrecision(digitCount));
  const isExtreme = rounded !== 0 && (Math.abs(rounded) >= 1e7 || Math.abs(rounded) < 1e-4);
  return isExtreme ? rounded.toExponential() : String(rounded);
}

function formatSeconds(seconds) {
  return `${Number(seconds.toFixed(3))} s`;
}

/** Return the offset of `time` from the start of the log of the episode `summary`, or `step` if it has no clock. */
function formatOffset(summary, time, step) {
  return Number.isFinite(time) ? formatSeconds(time - summary.logStart) : `step ${formatInteger(step)}`;
}

/** Return `time` as the log records it, followed by the UTC date if it is plausible as a Unix time. */
function formatTimestamp(time) {
  const isUnixTime = time > 1e8 && time < 1e10;
  if (!isUnixTime) return formatSeconds(time);
  const date = new Date(Math.round(time * 1000)).toISOString().replace("T", " ").replace("Z", " UTC");
  return `${time.toFixed(3)} (${date})`;
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** Return the index of the first of the sorted `values` that is at least `target`, or the last index. */
function searchSorted(values, target) {
  let low = 0;
  let high = values.length - 1;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < target) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Return the index of the one of the sorted `values` that is nearest to `target`. */
function findNearest(values, target) {
  const index = searchSorted(values, target);
  return index > 0 && target - values[index - 1] < values[index] - target ? index - 1 : index;
}
