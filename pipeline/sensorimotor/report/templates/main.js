// Rendering the view that the URL selects.

const reviewData = JSON.parse(document.getElementById("review-data").textContent);
const trials = reviewData.trials.map((stored) => new TrialData(stored, reviewData.entries));
const overviews = new Map();
const pageTitle = document.title;
const viewContainer = createElement("div");
const unknownEpisodeNotice = createNotice("This page does not have the episode that the link names.");
const trialSelect = createElement(
  "select",
  { "aria-label": "Trial", onchange: (event) => updateState({ trial: Number(event.target.value) }) },
  trials.map((trial) => createElement("option", { value: trial.trial }, trial.label)),
);
let currentView = null;

function renderState() {
  const state = readState();
  const trial = trials.find((candidate) => candidate.trial === state.trial) ?? trials[0];
  const summary = trial.summariesByEpisode.get(state.episode);
  const previousSummary = currentView?.episode?.summary;
  const previousView = currentView;
  if (!summary) {
    if (!overviews.has(trial)) overviews.set(trial, new Overview(trial));
    currentView = overviews.get(trial);
  } else if (summary !== previousSummary) {
    currentView = new EpisodeView(trial, summary, state);
  }

  trialSelect.value = trial.trial;
  unknownEpisodeNotice.hidden = state.episode === null || Boolean(summary);
  for (const section of document.querySelectorAll("#search, #experiment")) section.hidden = Boolean(summary);
  document.title = summary ? `${summary.label} – ${pageTitle}` : pageTitle;
  if (currentView !== previousView) viewContainer.replaceChildren(currentView.element);
  currentView.update(state);

  if (currentView === previousView || document.activeElement === trialSelect) return;
  if (summary) {
    scrollTo(0, 0);
    currentView.heading.focus({ preventScroll: true });
  } else if (previousSummary) {
    currentView.focusEpisode(previousSummary.episode);
  }
}

function createTrialToolbar() {
  const { omittedTrialCount } = reviewData;
  const omission = `${formatCount(omittedTrialCount, "more trial")} can be queried, but the page has no room for them.`;
  return createElement(
    "div",
    { class: "toolbar", hidden: trials.length > 1 ? null : "" },
    trialSelect,
    omittedTrialCount ? createNotice(omission) : null,
  );
}

document.getElementById("review").append(createTrialToolbar(), unknownEpisodeNotice, viewContainer);
addEventListener("hashchange", renderState);
addEventListener("resize", () => currentView.drawPlots?.());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => currentView.drawPlots?.());
renderState();
