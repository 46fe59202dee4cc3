"""The tables `moments` and `traces`: frames and signal values around the strongest alarms and typical segments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sensorimotor.features.signal_info import SignalInfo
from sensorimotor.methods.monitor.camera.building import HEAT_MAP_TYPE
from sensorimotor.methods.monitor.scoring.review_frames import CameraScoreIndex
from sensorimotor.methods.monitor.scoring.review_sampling import allocate_points
from sensorimotor.methods.monitor.scoring.review_series import EpisodeSeries
from sensorimotor.methods.monitor.segmentation.summaries import select_typical_segments

MAX_TRACED_ALARMS = 10
MAX_ILLUSTRATED_EPISODES = 30
"""This many of the most anomalous episodes get frames of their strongest alarm and of their whole length."""
MAX_OVERVIEW_FRAMES = 120
MAX_FRAMES_PER_EPISODE = 24
MOMENTS_PER_CONCEPT = 4
MAX_TRACED_SIGNALS = 3
MAX_TRACE_POINTS = 400
MARGIN_STEPS = 60
ONSET_STEPS = 12
"""A fault has usually begun this many steps before its alarm."""

EXCERPT_FIELDS = {"kind": pa.string(), "number": pa.int64()}
MOMENTS_SCHEMA = pa.schema(
    {
        **EXCERPT_FIELDS,
        "episode": pa.int64(),
        "step": pa.int64(),
        "time": pa.float64(),
        "source_file": pa.string(),
        "source_row": pa.int64(),
        "jpeg": pa.binary(),
        "heat_map": HEAT_MAP_TYPE,
    }
)
TRACES_SCHEMA = pa.schema(
    {
        **EXCERPT_FIELDS,
        "signal": pa.string(),
        "step": pa.int64(),
        "time": pa.float64(),
        "value": pa.float64(),
        "expected": pa.float64(),
    }
)


@dataclass(frozen=True)
class Excerpt:
    """The steps from `start_step` to just before `end_step` of `episode`.

    `kind` is "alarm", "concept" or "episode", and `number` is the alarm's rank by peak, the concept or the episode.
    `signal_columns` are the columns whose signals go into `traces`, and `frame_count` applies to an episode.
    """

    kind: str
    number: int
    episode: int
    start_step: int
    end_step: int
    signal_columns: Sequence[str] = ()
    frame_count: int = 0


def select_alarm_excerpts(ranked_alarms: pa.Table, ranked_episodes: Sequence[int]) -> Iterator[Excerpt]:
    """Yield the first few of `ranked_alarms`, and the strongest alarm of each of the first few `ranked_episodes`."""
    episodes, strongest_ranks = np.unique(ranked_alarms["episode"].to_numpy(), return_index=True)
    illustrated_ranks = strongest_ranks[np.isin(episodes, ranked_episodes[:MAX_ILLUSTRATED_EPISODES])]
    ranks = np.union1d(np.arange(min(MAX_TRACED_ALARMS, len(ranked_alarms))), illustrated_ranks)
    for rank, alarm in zip(ranks.tolist(), ranked_alarms.take(ranks).to_pylist(), strict=True):
        columns = alarm["blame"] if rank < MAX_TRACED_ALARMS else ()
        yield Excerpt("alarm", rank, alarm["episode"], alarm["start_step"], alarm["end_step"], columns)


def select_concept_excerpts(segments: pa.Table, distinctive_columns: dict[int, list[str]]) -> Iterator[Excerpt]:
    """Yield a few typical `segments` of each concept. The first of each has the concept's `distinctive_columns`."""
    concepts = segments["concept"].to_numpy()
    lengths = segments["end_step"].to_numpy() - segments["start_step"].to_numpy()
    for concept, indices in select_typical_segments(concepts, lengths, MOMENTS_PER_CONCEPT).items():
        for position, segment in enumerate(segments.take(indices).to_pylist()):
            columns = () if position else distinctive_columns[concept]
            yield Excerpt("concept", concept, segment["episode"], segment["start_step"], segment["end_step"], columns)


def select_episode_excerpts(ranked_episodes: Sequence[int], step_counts: np.ndarray) -> Iterator[Excerpt]:
    """Yield the first few `ranked_episodes`, which have `step_counts` steps, each with its number of frames."""
    max_frame_counts = step_counts[:MAX_ILLUSTRATED_EPISODES].clip(max=MAX_FRAMES_PER_EPISODE)
    frame_counts = allocate_points(max_frame_counts, MAX_OVERVIEW_FRAMES, min_count=1)
    for episode, step_count, frame_count in zip(ranked_episodes, step_counts, frame_counts, strict=False):
        yield Excerpt("episode", episode, episode, 0, int(step_count), frame_count=int(frame_count))


def build_moments(
    excerpt: Excerpt, keys: pa.Table, surprise: np.ndarray, camera_scores: CameraScoreIndex
) -> list[dict[str, Any]]:
    """Return the `moments` rows of `excerpt`, without frames. Its episode's steps have `keys` and `surprise`."""
    if excerpt.kind == "alarm":
        peak_step = excerpt.start_step + surprise[excerpt.start_step : excerpt.end_step].argmax()
        steps = [max(excerpt.start_step - ONSET_STEPS, 0), peak_step, min(excerpt.end_step, len(surprise) - 1)]
    elif excerpt.kind == "concept":
        steps = [(excerpt.start_step + excerpt.end_step) // 2]
    else:
        steps = [int((index + 0.5) * excerpt.end_step / excerpt.frame_count) for index in range(excerpt.frame_count)]
    checked_steps = camera_scores.select_checked_steps(excerpt.episode, steps)
    return [{"kind": excerpt.kind, "number": excerpt.number} | row for row in keys.take(checked_steps).to_pylist()]


def build_traces(
    excerpt: Excerpt, keys: pa.Table, series: EpisodeSeries, signal_infos: Sequence[SignalInfo]
) -> Iterator[pa.Table]:
    """Yield the `traces` rows of each signal of `excerpt`, from the `series` and the `keys` of its episode."""
    bounds = np.searchsorted(series.steps, [excerpt.start_step - MARGIN_STEPS, excerpt.end_step + MARGIN_STEPS])
    points = np.arange(*bounds)
    points = points[:: len(points) // MAX_TRACE_POINTS + 1]
    infos = [signal_infos[index] for index in series.signal_indices]
    columns = [info.column for info in infos]
    positions = [columns.index(column) for column in dict.fromkeys(excerpt.signal_columns) if column in columns]
    for position in positions[:MAX_TRACED_SIGNALS]:
        constants = [pa.repeat(value, len(points)) for value in (excerpt.kind, excerpt.number, infos[position].label)]
        steps = series.steps[points]
        values = pa.array(series.values[position, points], from_pandas=True)
        expected = pa.array(series.expected[position, points], from_pandas=True)
        arrays = [*constants, steps, keys["time"].take(steps), values, expected]
        yield pa.table(arrays, TRACES_SCHEMA.names).cast(TRACES_SCHEMA)
