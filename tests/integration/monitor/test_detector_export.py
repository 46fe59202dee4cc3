"""One step of the anomaly detector, exported to ONNX."""

import numpy as np
import onnxruntime
import pytest
import torch

from sensorimotor.methods.monitor.anomaly.detector import score_signals
from sensorimotor.methods.monitor.anomaly.fitting import fit_detector


class SingleStep(torch.nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, signals, is_first, *state):
        state_type = type(self.detector.create_initial_state())
        next_state, scores = self.detector(state_type(*state), signals, is_first)
        return scores.surprise, *next_state


@pytest.mark.filterwarnings("ignore")
def test_onnx_step_matches_torch():
    noise = np.random.default_rng(0).normal(size=(1_120, 4)).astype(np.float32)
    training, signals = np.split(noise, [1_000])
    detector = fit_detector(training, np.arange(1_000) == 0, np.zeros(4, bool), seed=0).detector
    signals[10:40, 1] = np.nan
    signals[90:, 2] += 6
    is_first = np.arange(len(signals)) % 70 == 0
    example = (torch.tensor(signals[:1]), torch.tensor(is_first[:1]), *detector.create_initial_state())
    program = torch.onnx.export(SingleStep(detector).eval(), example, verbose=False, optimize=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    input_names = [node.name for node in session.get_inputs()]
    state = [tensor.numpy() for tensor in detector.create_initial_state()]
    surprises = []
    for row in range(len(signals)):
        inputs = (signals[row : row + 1], is_first[row : row + 1], *state)
        surprise, *state = session.run(None, dict(zip(input_names, inputs, strict=True)))
        surprises.append(surprise[0])
    np.testing.assert_allclose(surprises, score_signals(detector, signals, is_first).surprise, atol=5e-3)
