// The page's state, all of which is in the URL's fragment, so that reload, Back and a shared link restore it.

const NUMBER_KEYS = ["trial", "episode", "from", "to", "step"];
const TEXT_KEYS = ["filter", "status", "sort", "order"];

/** Return the state in the URL. An absent or malformed value is null. */
function readState() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const state = {};
  for (const key of NUMBER_KEYS) {
    const value = Number.parseFloat(parameters.get(key));
    state[key] = Number.isFinite(value) ? value : null;
  }
  for (const key of TEXT_KEYS) state[key] = parameters.get(key);
  state.signals = parameters.has("signal") ? [...new Set(parameters.getAll("signal").filter(Boolean))] : null;
  return state;
}

/** Return the fragment for `state`. An empty `signal` distinguishes no signals from the default ones. */
function formatFragment(state) {
  const parameters = new URLSearchParams();
  for (const key of [...NUMBER_KEYS, ...TEXT_KEYS]) {
    if ((state[key] ?? "") !== "") parameters.set(key, state[key]);
  }
  if (state.signals?.length === 0) parameters.set("signal", "");
  for (const signal of state.signals ?? []) parameters.append("signal", signal);
  return `#${parameters}`;
}

/** Return the fragment that opens `episode`, or the overview if it is null, with any further `changes`. */
function formatEpisodeFragment(episode, changes = {}) {
  return formatFragment({ ...readState(), episode, from: null, to: null, step: null, signals: null, ...changes });
}

/** Apply `changes` to the state and render it. With `replace`, the browser's history gets no new entry. */
function updateState(changes, { replace = false } = {}) {
  const fragment = formatFragment({ ...readState(), ...changes });
  if (replace || fragment === location.hash) history.replaceState(null, "", fragment);
  else history.pushState(null, "", fragment);
  renderState();
}
