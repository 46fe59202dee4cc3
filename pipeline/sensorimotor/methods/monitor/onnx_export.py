"""Exporting one step of a model as an ONNX file, from raw observations and a state to outputs and the next state."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sensorimotor.datasets import user_inputs
from sensorimotor.datasets.column_statistics import DatasetStatistics
from sensorimotor.datasets.episode_batch import MISSING_DISCRETE_ACTION
from sensorimotor.features.signal_extraction import StepBlock
from sensorimotor.methods.monitor.step_scorer import StepScorer
from sensorimotor_actors.episodes import Sense, Spec
from sensorimotor_actors.extras import require_extra

MAX_FLOAT32_OFFSET = 1e4
"""A vector is taken as float64 if a column's mean is more than this many standard deviations from zero."""
FLOAT64_TERM_COUNT = 3
"""The state is float32, and the sum of this many float32 values holds a float64 exactly."""


class StatePacker:
    """Converts between a list of tensors that are shaped and typed like `templates`, and one flat float32 tensor."""

    def __init__(self, templates: Sequence[Tensor]) -> None:
        self._templates = templates
        self._sizes = [
            template.numel() * (FLOAT64_TERM_COUNT if template.dtype == torch.float64 else 1) for template in templates
        ]
        self.size = sum(self._sizes)

    def pack_state(self, tensors: Sequence[Tensor]) -> Tensor:
        """Return `tensors` as one (size,) tensor."""
        terms = []
        for template, tensor in zip(self._templates, tensors, strict=True):
            if template.dtype != torch.float64:
                terms.append(tensor.flatten().float())
                continue
            remainder = tensor.flatten().double()
            for _ in range(FLOAT64_TERM_COUNT):
                terms.append(remainder.float())
                remainder = remainder - terms[-1].double()
        return torch.cat(terms)

    def unpack_state(self, state: Tensor) -> list[Tensor]:
        """Return the tensors that `pack` made `state` from."""
        tensors = []
        for template, values in zip(self._templates, state.split(self._sizes), strict=True):
            if template.dtype == torch.float64:
                values = values.double().reshape(FLOAT64_TERM_COUNT, template.numel()).sum(0)
            tensors.append(values.to(template.dtype).reshape(template.shape))
        return tensors


class ExportedStep(nn.Module):
    """The base of a module whose arguments are each sense of `spec`, the state and, if there are actions, the last."""

    action_numbers: Tensor

    def __init__(self, spec: Spec, state_templates: Sequence[Tensor]) -> None:
        super().__init__()
        self.spec = spec
        self.packer = StatePacker(state_templates)
        self.register_buffer("action_numbers", torch.from_numpy(user_inputs.get_action_numbers(spec.action)))

    def parse_arguments(self, arguments: Sequence[Tensor]) -> tuple[list[Tensor], Tensor, list[Tensor], Tensor]:
        """Return each sense as (1, *shape), the (1, senses) presence mask, the state's tensors, and the last action.

        The action is (1, components) float64 with NaN where missing, or the (1,) index of a discrete action.
        """
        observations = []
        presence_flags = []
        for sense, values in zip(self.spec.senses, arguments, strict=False):
            if sense.kind == "image":
                presence_flags.append(values.float().max() >= (1 if self.spec.black_is_unseen else 0))
            else:
                presence_flags.append(values.isfinite().any())
                values = values.where(values.isfinite(), torch.nan)
            observations.append(values[None])
        state = self.packer.unpack_state(arguments[len(observations)])
        return observations, torch.stack(presence_flags)[None], state, self._parse_action(arguments[-1])[None]

    def _parse_action(self, last_action: Tensor) -> Tensor:
        if not self.spec.action.names:
            return torch.zeros(0, dtype=torch.float64)
        if self.spec.action.kind == "continuous":
            return last_action.double().where(last_action.isfinite(), torch.nan)
        matches = (last_action == self.action_numbers).float()
        return matches.argmax().where(matches.max() > 0, MISSING_DISCRETE_ACTION)


class _ScorerStep(ExportedStep):
    """One step of `scorer`. Its state begins with a flag that is 0 before the first step."""

    def __init__(self, scorer: StepScorer) -> None:
        super().__init__(scorer.spec, [torch.zeros(1), *scorer.create_initial_state()])
        self.scorer = scorer

    def forward(self, *arguments: Tensor) -> tuple[Tensor, Tensor]:
        observations, presence_mask, (has_started, *state), actions = self.parse_arguments(arguments)
        frame_errors = torch.full(presence_mask.shape, torch.nan)
        state, scores = self.scorer(
            state, StepBlock(observations, presence_mask, actions, frame_errors, has_started == 0)
        )
        return scores.surprise[0], self.packer.pack_state([torch.ones(1), *state])


def export_scorer(scorer: StepScorer, threshold: float) -> bytes:
    """Return the ONNX file of one step of `scorer`, whose metadata holds the alarm `threshold`."""
    return export_step(_ScorerStep(scorer), scorer.input_statistics, ["surprise", "next_state"], threshold)


def export_step(
    step: ExportedStep, statistics: DatasetStatistics, output_names: list[str], threshold: float | None
) -> bytes:
    """Return the ONNX file of `step`. The `statistics` of the raw columns decide which inputs need float64."""
    spec = step.spec
    example_inputs = {}
    for sense in spec.senses:
        is_reserved = sense.name in (*output_names, "state", "last_action")
        input_name = f"sense_{sense.name}" if is_reserved else sense.name
        example_inputs[input_name] = torch.zeros(sense.shape, dtype=_choose_input_dtype(sense, statistics))
    example_inputs["state"] = torch.zeros(step.packer.size)
    if spec.action.names:
        shape = () if spec.action.kind == "named" else (len(spec.action.names),)
        dtype = torch.float64 if statistics.double_precision else torch.float32
        example_inputs["last_action"] = torch.full(shape, torch.nan, dtype=dtype)

    model = convert_to_onnx(step, example_inputs, output_names, spec)
    from onnx import numpy_helper

    if spec.action.names:  # An input that has an initializer is optional.
        model.graph.initializer.append(numpy_helper.from_array(example_inputs["last_action"].numpy(), "last_action"))
    if threshold is not None:
        model.metadata_props.add(key="alarm_threshold", value=str(threshold))
    return model.SerializeToString()


def convert_to_onnx(step: nn.Module, example_inputs: dict[str, Tensor], output_names: list[str], spec: Spec) -> Any:
    """Return the ONNX `ModelProto` of `step` for the named `example_inputs`, with `spec` in its metadata."""
    require_extra("onnxscript", "onnx", "exporting a model")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            step.eval(),
            tuple(example_inputs.values()),
            input_names=list(example_inputs),
            output_names=output_names,
            verbose=False,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # These hold file paths of the machine that exported the model.
    model.metadata_props.add(key="spec", value=spec.model_dump_json())
    return model


def _choose_input_dtype(sense: Sense, statistics: DatasetStatistics) -> torch.dtype:
    """Return uint8 for an image, float64 for a vector whose offset would lose precision, and otherwise float32."""
    if sense.kind == "image":
        return torch.uint8
    sense_statistics = statistics.senses[sense.name]
    std = np.array(sense_statistics.deviation)
    has_large_offset = (np.abs(sense_statistics.mean) > MAX_FLOAT32_OFFSET * std) & (std > 0)
    return torch.float64 if has_large_offset.any() else torch.float32
