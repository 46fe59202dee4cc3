"""The first level for numeric observations, whose parallel and recurrent forms must agree."""

import pytest
import torch

from sensorimotor.methods.pga.model.history_filter import HistoryFilter
from sensorimotor.methods.pga.model.seeding import use_torch_seed
from sensorimotor.methods.pga.model.structures import create_zero_state
from sensorimotor.methods.pga.settings import ModelSettings

SETTINGS = ModelSettings(history=3, hidden=8, latent=2)
STEP_COUNT = 6


@pytest.fixture
def first_level():
    with use_torch_seed(0):
        network = HistoryFilter([(0.1, 0.0), (0.5,)], 1, SETTINGS)
        torch.nn.init.normal_(network.dynamics.output_layer.weight)
    return network.eval()


def run_filter(first_level, steps=slice(None), state=None, is_last_step_missing=False):
    """Return the filter's three results for `steps` of a fixed sequence, followed by that sequence's actions."""
    values = torch.randn(STEP_COUNT, 2, 4, generator=torch.Generator().manual_seed(0))
    mask = torch.ones(STEP_COUNT, 2, 2)
    mask[-1] = not is_last_step_missing
    *observations, actions = values[steps].split([2, 1, 1], -1)
    state = state or create_zero_state([(2,), (1,)], 2, SETTINGS.latent, first_level.feature_count, values.device)
    return *first_level(state, observations, mask[steps], mask[steps], actions, torch.zeros(1, 1, 2, 1)), actions


def test_training_computes_the_same_states_as_inference(first_level):
    expected = run_filter(first_level)[1]
    torch.testing.assert_close(run_filter(first_level.train())[1], expected)


def test_sequence_can_be_filtered_in_blocks(first_level):
    state = run_filter(first_level, slice(2))[0]
    torch.testing.assert_close(run_filter(first_level, slice(2, None), state)[1].z, run_filter(first_level)[1].z[2:])


def test_missing_observation_is_replaced_by_its_open_loop_prediction(first_level):
    final_state, _, _, actions = run_filter(first_level, is_last_step_missing=True)
    previous_state = run_filter(first_level, slice(-1))[0]
    predictions = first_level.predict_observations(previous_state, actions[-1:])
    torch.testing.assert_close([values[0] for values in predictions], final_state.observations)
    assert predictions[0][0, 0, 1] == previous_state.observations[0][0, 1]  # This component never changes.
