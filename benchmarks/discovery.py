"""Benchmark discovery on gridworlds for the table in docs/objects.md: `python benchmarks/discovery.py [WORLD ...]`."""

import argparse
from collections import Counter

import numpy as np

from sensorimotor import ObjectDiscovery
from sensorimotor.evaluation.gridworld import truth
from sensorimotor_actors import episodes, rollout
from sensorimotor_actors.gridworld import specification
from sensorimotor_actors.gridworld.world import World
from sensorimotor_actors.settings import GridworldSettings

WORLD_CONFIGS = {
    **{f"standard-{count}": (float(count), {}) for count in ("1e5", "2e5", "3e5", "1e6", "3e6", "1e7", "3e7")},
    "one-object": (1e6, {"n_objects": 1}),
    "12-objects": (3e6, {"n_objects": 12}),
    "16-objects": (3e6, {"n_objects": 16}),
    "p_obj-0.7": (3e6, {"p_obj": 0.7}),
    "p_abs-0.7": (3e6, {"p_abs": 0.7}),
    "misread-5%": (1e6, {"p_misread": 0.05}),
    "misread-10%": (1e6, {"p_misread": 0.1}),
    "misread-10%-3e6": (3e6, {"p_misread": 0.1}),
    "skewed": (1e6, {"background": (0.6, 0.3, 0.1)}),
    "32x32": (3e6, {"world_size": 32}),
    "rotatable": (3e6, {"rotatable": True}),
    "linked": (1e6, {"linked": True}),
    "identical": (1e6, {"identical": True}),
    "static": (1e6, {"p_env": 0}),
    "gaussian-0.15": (1e6, {"gaussian_noise": 0.15}),
    "gaussian-0.2": (1e6, {"gaussian_noise": 0.2}),
    "5x5-sensor": (1e6, {"sensor_size": 5, "object_size": (7, 9)}),
    "small-objects": (1e6, {"object_size": 2}),
    "small-objects-7x7-sensor": (1e6, {"sensor_size": 7, "object_size": (5, 6)}),
    "no-objects": (1e6, {"n_objects": 0}),
    "p_obj-1": (1e6, {"p_obj": 1}),
    "shuffled": (1e6, {}),
}
"""The step count and the source settings of each world."""
NULL_WORLDS = ("no-objects", "p_obj-1", "shuffled")
FIRST_SEED = 100
MIN_SUCCESS_F1 = 0.95


def run_trial(name, seed):
    """Fit the world `name` on the steps that a run would collect. Return (is_success, test F1, fitted model)."""
    step_count, settings = WORLD_CONFIGS[name]
    source = GridworldSettings(steps=step_count, **settings)
    world = World(source, seed)
    sense = specification.build_spec(source).senses[0]
    shards = [rollout.simulate_shard(source, seed, shard) for shard in rollout.plan_shards(source)]
    observations, actions, episode_ids = (
        np.concatenate([shard[column] for shard in shards]) for column in ("patch", "action", "episode")
    )
    test_observations, _, _ = truth.simulate_test_steps(world, seed)
    # The labels come from the world without sensor errors, so that misread steps are scored too.
    _, _, true_labels = truth.simulate_test_steps(World(source.with_defaults(["p_misread"]), seed), seed)
    if sense.bits and observations.shape[1] == 1:  # packed patches give the same states in a ninth of the memory
        test_observations = episodes.pack_bits(test_observations, sense.bits)
    else:
        observations = episodes.decode_sense(observations, sense)
    if name == "shuffled":
        actions = np.random.default_rng(seed).permutation(actions)
    model = ObjectDiscovery().fit(observations, actions, episode_ids)
    if name in NULL_WORLDS:
        return model.n_objects_ == 0, np.nan, model
    f1_scores, _ = truth.match_true_objects(model.predict(test_observations), true_labels, world, model.n_objects_)
    is_success = model.n_objects_ == len(f1_scores) and f1_scores.mean() >= MIN_SUCCESS_F1
    return is_success, f1_scores.mean(), model


def benchmark_world(name, seeds):
    """Print the table row of the world `name`, over `seeds`."""
    success_count = 0
    inconclusive_count = 0
    f1_scores = []
    object_counts = Counter()
    for seed in seeds:
        is_success, f1, model = run_trial(name, seed)
        success_count += is_success
        inconclusive_count += model.verdict_ == "too little data"
        f1_scores.append(f1)
        object_counts[model.n_objects_] += 1
    histogram = ", ".join(f"{count} in {seed_count}" for count, seed_count in object_counts.most_common())
    step_count, _ = WORLD_CONFIGS[name]
    cells = [name, f"{step_count:.0e}", success_count, f"{np.mean(f1_scores):.3f}", histogram, inconclusive_count]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(WORLD_CONFIGS))
    parser.add_argument(
        "--seeds", type=int, default=20, help="The number of seeds, from 100. The defaults were tuned on 1000 to 1023."
    )
    options = parser.parse_args()
    print("| World | Steps | Successes | Mean F1 | Objects found | Too little data |\n|---|---|---|---|---|---|")
    for name in options.worlds:
        benchmark_world(name, range(FIRST_SEED, FIRST_SEED + options.seeds))


if __name__ == "__main__":
    main()
