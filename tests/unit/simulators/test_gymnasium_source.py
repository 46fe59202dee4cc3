"""Conversion of Gymnasium spaces to a spec, and collection of steps from an environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from sensorimotor import InputError
from sensorimotor_actors.environment import EnvironmentCollector
from sensorimotor_actors.episodes import convert_source_image
from sensorimotor_actors.settings import GymnasiumSettings


class CounterEnv(gymnasium.Env):
    """Counts steps in a reused buffer. Odd episodes terminate after 3 steps, and even ones are truncated after 5."""

    observation_space = spaces.Dict(
        step=spaces.Box(0, 9, (1,)),
        image=spaces.Box(0, 255, (40, 60), np.uint8),
        nested=spaces.Dict(reward=spaces.Discrete(3)),
        reward=spaces.Discrete(3),
        text=spaces.Text(5),
    )

    def __init__(self, action_space):
        self.action_space = action_space
        self.step_count = np.zeros(1, np.float32)
        self.episode_count = 0

    def reset(self, seed=None, options=None):
        self.step_count[:] = -1
        self.episode_count += 1
        return self.step(None)[0], {}

    def step(self, action):
        self.step_count += 1
        image = np.full((40, 60), 7, np.uint8)
        observation = {"step": self.step_count, "image": image, "nested": {"reward": 2}, "reward": 1, "text": "a"}
        terminated = self.step_count[0] == 3 and self.episode_count % 2 == 1
        return observation, 10 * self.step_count[0], terminated, self.step_count[0] == 5, {}


class ConstantEnv(gymnasium.Env):
    """Returns the same observation and reward at every step."""

    action_space = spaces.Box(-np.finfo("f").max, np.finfo("f").max, (1,))

    def __init__(self, space, observation, reward=0):
        self.observation_space = space
        self.observation = observation
        self.reward = reward

    def reset(self, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, self.reward, False, False, {}


gymnasium.register("Counter-v0", CounterEnv, disable_env_checker=True)
gymnasium.register("Constant-v0", ConstantEnv, disable_env_checker=True)


def create_counter_collector(action_space):
    return EnvironmentCollector(GymnasiumSettings(id="Counter-v0", options={"action_space": action_space}), ".")


def create_constant_collector(space, observation, **options):
    options |= {"space": space, "observation": observation}
    collector = EnvironmentCollector(GymnasiumSettings(id="Constant-v0", options=options), ".")
    collector.policy = lambda _: [0.0]
    return collector


def collect_observation(observation, low=0, high=255):
    """Return the sense and the stored value of `observation`, in a Box from `low` to `high`."""
    collector = create_constant_collector(spaces.Box(low, high, observation.shape, observation.dtype), observation)
    return collector.spec.senses[0], collector.collect_steps(2, np.random.default_rng(0))["observation"][0]


def test_termination_and_truncation_both_end_an_episode():
    collector = create_counter_collector(spaces.Discrete(2))
    columns = collector.collect_steps(10, np.random.default_rng(0))
    assert columns["episode"].tolist() == [0, 0, 0, 1, 1, 1, 1, 1, 2, 2]
    assert columns["step"].tolist() == columns["sense_step"].ravel().tolist() == [0, 1, 2, 0, 1, 2, 3, 4, 0, 1]
    assert columns["image"].shape == (10, 32, 32, 3)
    assert (columns["image"] == 7).all()
    assert {sense.name: sense.kind for sense in collector.spec.senses} == {
        "sense_step": "float",
        "image": "image",
        "nested.reward": "integer",
        "sense_reward": "integer",
    }


def test_reward_and_terminated_are_the_result_of_the_rows_action():
    columns = create_counter_collector(spaces.Discrete(2)).collect_steps(10, np.random.default_rng(0))
    assert columns["reward"].tolist() == [10, 20, 30, 10, 20, 30, 40, 50, 10, 20]
    assert np.flatnonzero(columns["terminated"]).tolist() == [2]


@pytest.mark.parametrize("reward", [None, np.inf, np.ones(2)], ids=str)
def test_reward_that_is_not_one_finite_number_is_missing(reward):
    collector = create_constant_collector(spaces.Discrete(2), 1, reward=reward)
    assert np.isnan(collector.collect_steps(2, np.random.default_rng(0))["reward"]).all()


@pytest.mark.parametrize(
    ("space", "expected_names"),
    [
        (spaces.Discrete(3, start=-1), ("-1", "0", "1")),
        (spaces.MultiDiscrete([2, 2]), ("0,0", "0,1", "1,0", "1,1")),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(1, start=5)), ("0,5", "1,5")),
    ],
)
def test_discrete_actions_are_named_by_their_values(space, expected_names):
    collector = create_counter_collector(space)
    actions = collector.collect_steps(100, np.random.default_rng(0))["action"]
    assert collector.spec.action.names == expected_names
    assert set(actions.tolist()) == set(range(len(expected_names)))


def test_box_makes_all_action_components_continuous():
    action = create_counter_collector(spaces.Dict(a=spaces.Box(-2, 3, (2,)), b=spaces.Discrete(2))).spec.action
    assert (action.kind, action.low, action.high) == ("continuous", (-2, -2, 0), (3, 3, 1))


def test_discrete_observation_is_categorical_and_largest_float_is_unbounded():
    spec = create_constant_collector(spaces.Discrete(500, start=1), 7).spec
    assert spec.senses[0].categories == ((1, 500),)
    assert spec.action.low == spec.action.high


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "Nothing-v0"}, "source.id"),
        ({"id": "no_such_module:Env"}, "no_such_module"),
        ({"id": "CartPole-v1", "policy": "math:nothing"}, "source.policy"),
        ({"id": "CartPole-v1", "observation": ["pole"]}, "source.observation"),
        ({"id": "CartPole-v1", "options": {"colour": 1}}, "source.options"),
    ],
)
def test_invalid_setting_is_named_in_the_error(settings, message):
    with pytest.raises(InputError, match=message):
        EnvironmentCollector(GymnasiumSettings(**settings), ".")


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("shape", "newest_frame"),
    [
        ((84, 84), np.s_[:]),
        ((96, 96, 3), np.s_[:]),
        ((3, 64, 64), np.s_[:]),
        ((4, 84, 84), np.s_[-1]),
        ((16, 84, 84), np.s_[-1]),
        ((9, 64, 64), np.s_[-3:]),
        ((2, 3, 64, 64), np.s_[-1]),
        ((4, 84, 84, 1), np.s_[-1]),
        ((84, 84, 4), np.s_[..., -1]),
        ((48, 64, 2), np.s_[..., -1]),
        ((48, 64, 12), np.s_[..., -3:]),
    ],
    ids=str,
)
def test_newest_frame_is_stored_for_every_layout(shape, newest_frame, dtype):
    observation = np.full(shape, 10, dtype)
    observation[newest_frame] = 200
    sense, image = collect_observation(observation)
    assert (sense.kind, image.shape) == ("image", (32, 32, 3))
    assert (image == 200).all()


@pytest.mark.parametrize("shape", [(9, 20, 24), (20, 24, 12)], ids=str)
def test_newest_frame_of_an_rgb_stack_keeps_its_colors_and_size(shape):
    channel_values = np.arange(min(shape), dtype=np.uint8)
    observation = np.zeros(shape, np.uint8) + (channel_values if shape[0] == 20 else channel_values[:, None, None])
    collector = create_constant_collector(spaces.Box(0, 255, shape, np.uint8), observation)
    assert collector.native_spec.senses[0].shape == (20, 24, 3)
    stored_image = collector.encode_observation(observation)["observation"]
    assert (stored_image == channel_values[-3:]).all()
    assert np.array_equal(convert_source_image(stored_image, collector.spec.senses[0]), stored_image)


def test_opaque_rgba_is_not_a_frame_stack():
    _, image = collect_observation(np.full((84, 84, 4), [10, 20, 30, 255], np.uint8))
    assert (image == [10, 20, 30]).all()


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 255), (-0.5, 0.5)])
def test_float_image_is_scaled_from_its_bounds(low, high):
    observation = np.full((24, 24, 3), low + (high - low) * np.array([0, 0.2, 1]), np.float32)
    sense, image = collect_observation(observation, low, high)
    assert (image == [0, 51, 255]).all()
    assert (convert_source_image(observation, sense) == [0, 51, 255]).all()


def test_float_stack_is_recognized_by_its_padding():
    frame = np.random.default_rng(0).random((32, 32, 1), np.float32)
    _, image = collect_observation(frame.repeat(5, axis=-1), high=1)
    assert (image == np.rint(255 * frame)).all()


@pytest.mark.parametrize(
    ("observation", "low", "high"),
    [
        (np.eye(5, dtype=np.float32)[np.arange(400).reshape(20, 20) % 5], 0, 1),
        (np.eye(5, dtype=np.uint8)[np.arange(400).reshape(20, 20) % 5], 0, 1),
        (np.ones((20, 20), np.float32), -10, 10),
        (np.ones((20, 20, 3), np.float32), -np.inf, np.inf),
        (np.ones((20, 20, 3), np.int64), 0, 10),
        (np.ones((7, 7, 3), np.uint8), 0, 255),
    ],
    ids=["float planes", "uint8 planes", "table", "unbounded", "symbols", "small grid"],
)
def test_array_that_is_not_an_image_is_stored_exactly(observation, low, high):
    sense, vector = collect_observation(observation, low, high)
    assert sense.kind != "image"
    assert (vector == observation.ravel()).all()


@pytest.mark.parametrize(("value", "high"), [(200, 1), (1, 255)])
def test_pixels_that_contradict_their_bounds_are_refused(value, high):
    with pytest.raises(InputError, match=f"declares 0 to {high}"):
        collect_observation(np.full((24, 24, 3), value, np.float32), high=high)
