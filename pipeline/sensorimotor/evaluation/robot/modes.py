"""Evaluation of the action concepts against the expert policy's five modes, on the test set."""

import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.metrics import f1_score, normalized_mutual_info_score

from sensorimotor.runs.tables import build_metrics_table
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import StageOutput
from sensorimotor_actors.episodes import to_numpy
from sensorimotor_actors.robot.specification import MODES


def evaluate_concepts(output_directory: StoragePath, episodes: StageOutput, analysis: StageOutput) -> DataFile:
    """Write the metrics that compare the concepts in `analysis` with the modes in `episodes`.

    The baselines are the paper's concepts, which are K-means clusters of Z+S, and K-means clusters of Z alone.
    """
    test_steps = _read_test_steps(episodes, analysis)
    modes = test_steps["mode"].to_numpy()
    concepts = test_steps["concept"].to_numpy()
    z, s = to_numpy(test_steps["z"]), to_numpy(test_steps["s"])
    metrics = {"concept_nmi": normalized_mutual_info_score(modes, concepts)}
    for suffix, latents in (("_z", z), ("_z_plus_s", z + s)):
        clusters = KMeans(len(MODES), n_init=5, random_state=0).fit_predict(latents)
        metrics[f"concept_nmi{suffix}"] = normalized_mutual_info_score(modes, clusters)
    for direction in ("left", "right"):
        is_spin = modes == MODES.index(f"spin {direction}")
        f1_scores = [f1_score(is_spin, concepts == concept) for concept in np.unique(concepts[is_spin])]
        metrics[f"concept_f1:spin_{direction}"] = max(f1_scores, default=np.nan)
    return output_directory.write_table("metrics", build_metrics_table(metrics))


def _read_test_steps(episodes: StageOutput, analysis: StageOutput) -> pa.Table:
    """Return the test set's `concept`, `z` and `s` from `analysis`, with the true `mode` from `episodes`."""
    tables = []
    for step_file, annotation_file in zip(
        episodes.list_files("steps"), analysis.list_files("annotations"), strict=True
    ):
        table = analysis.directory.read_table(annotation_file, ["held_out", "concept", "z", "s"])
        table = table.append_column("mode", episodes.directory.read_table(step_file, ["truth_mode"])["truth_mode"])
        tables.append(table.filter(table["held_out"]))
    return pa.concat_tables(tables)
