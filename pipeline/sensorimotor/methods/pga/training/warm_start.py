"""`method.start_from`: loading the trained model from which training continues, and checking that it is compatible."""

import math
from pathlib import Path

from sensorimotor.datasets.schema_alignment import align_schemas
from sensorimotor.datasets.splitting import write_split
from sensorimotor.methods.pga.serialization import read_saved_network
from sensorimotor.methods.pga.settings import ARCHITECTURE_SETTINGS, PgaSettings
from sensorimotor.runs.stored import find_run
from sensorimotor.store.files import StoragePath
from sensorimotor.store.stage import StageOutput, StageResult
from sensorimotor.store.steps import read_spec
from sensorimotor_actors.episodes import Spec
from sensorimotor_actors.errors import InputError

RATE_TOLERANCE = 0.1


def load_warm_start(method: PgaSettings, base_directory: Path, store: StoragePath) -> tuple[bytes, PgaSettings]:
    """Return the model file that `method.start_from` names, and `method` with that model's architecture.

    The name is that of a file relative to `base_directory`, or of a run in `store`.
    """
    assert method.start_from
    data = _read_model_file(method.start_from, base_directory, store)
    try:
        saved_network = read_saved_network(data)
    except InputError as error:
        raise InputError(f"method.start_from: cannot load {method.start_from}: {error}") from None
    if not saved_network.statistics.has_ranges:
        raise InputError(
            f"method.start_from: {method.start_from} was trained before release 0.5.0, and does not store the ranges "
            "of its columns. Train that model again."
        )
    architecture = {name: getattr(saved_network.settings, name) for name in ARCHITECTURE_SETTINGS}
    for name in sorted(method.model_fields_set.intersection(architecture)):
        if getattr(method, name) != architecture[name]:
            raise InputError(
                f"method.{name} must be {architecture[name]}, as in the model that method.start_from names, but it is "
                f"{getattr(method, name)}. Remove method.{name} to use the model's value."
            )
    # The encoder is not inherited, because a model file must not cause code to be imported.
    if method.encoder != saved_network.settings.encoder:
        raise InputError(
            f"method.start_from: {method.start_from} was trained with another method.encoder. "
            f"Set method.encoder={saved_network.settings.encoder or 'null'}."
        )
    return data, method.model_copy(update=architecture)


def write_split_for_model(
    output_directory: StoragePath, episodes: StageOutput, held_out_fraction: float, seed: int, start: StageOutput
) -> StageResult:
    """Write the `split` stage for `episodes` with the spec and the statistics of the `model` file in `start`."""
    saved_network = read_saved_network(start.read_bytes("model"))
    _check_spec_compatibility(read_spec(episodes), saved_network.spec)
    return write_split(
        output_directory, episodes, held_out_fraction, seed, (saved_network.spec, saved_network.statistics)
    )


def _check_spec_compatibility(source_spec: Spec, model_spec: Spec) -> None:
    """Raise an InputError unless a model with `model_spec` can continue training on steps with `source_spec`."""
    if source_spec.action.names and not model_spec.action.names:
        raise InputError("method.start_from: that model was trained without actions. Set source.action=[].")
    align_schemas(source_spec, model_spec)
    if not source_spec.rate or not model_spec.rate:
        return
    if not math.isclose(source_spec.rate, model_spec.rate, rel_tol=RATE_TOLERANCE):
        raise InputError(
            f"method.start_from: that model was trained at {model_spec.rate:.3g} steps per second, but these logs have "
            f"{source_spec.rate:.3g}. Set source.rate={model_spec.rate:.3g}."
        )


def _read_model_file(name: str, base_directory: Path, store: StoragePath) -> bytes:
    """Return the content of the file `name` or, if there is none, the model file of the run `name`."""
    path = base_directory / Path(name).expanduser()
    if path.is_file():
        return path.read_bytes()
    try:
        run = find_run(store, name)
    except InputError as error:
        raise InputError(f"method.start_from: there is no file {path}, and {error}") from None
    trial = run.best_trial or 0
    is_single_model = run.best_trial is not None or len(run.trials) == 1
    if not is_single_model or trial not in run.list_finished_trials() or "analysis" not in run.trials[trial]["stages"]:
        raise InputError(
            f"method.start_from: the run {run.name} is not a single finished PGA trial. "
            "Save a model with model.save(path), and pass that path."
        )
    return run.load_stage_output(trial, "analysis", "model").read_bytes("model")
