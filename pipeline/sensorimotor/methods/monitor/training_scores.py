"""The file in which a stage keeps the cross-validated scores of the episodes that its monitor was fitted to."""

from dataclasses import asdict

import torch

from sensorimotor.datasets.archive import deserialize_archive, serialize_archive
from sensorimotor.methods.monitor.results import CrossValidatedScores
from sensorimotor.methods.monitor.step_scorer import EpisodeResult
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import StageOutput

TRAINING_SCORES_STEM = "training_scores"

TrainingScores = dict[int, CrossValidatedScores]
"""The cross-validated scores of the training episodes, by episode number."""


def write_training_scores(output_directory: StoragePath, training_scores: TrainingScores) -> DataFile:
    """Write `training_scores` as a file of a stage."""
    contents = {
        str(episode): {"surprise": torch.tensor(scores.surprise), "result": asdict(scores.result)}
        for episode, scores in training_scores.items()
    }
    return output_directory.write_data_file(TRAINING_SCORES_STEM, "pt", serialize_archive(contents))


def read_training_scores(stage_output: StageOutput) -> TrainingScores:
    """Return the scores that `write_training_scores` wrote to `stage_output`."""
    contents = deserialize_archive(stage_output.read_bytes(TRAINING_SCORES_STEM))
    return {
        int(episode): CrossValidatedScores(stored["surprise"].numpy(), EpisodeResult(**stored["result"]))
        for episode, stored in contents.items()
    }
