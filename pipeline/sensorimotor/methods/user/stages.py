"""The `fit` stage, which runs a user's method in a fresh process, and the method's section of the report."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from sensorimotor.methods.user import model_file
from sensorimotor.methods.user.episodes import StoredEpisodes
from sensorimotor.methods.user.inspection import MethodDescription, create_method, read_sources
from sensorimotor.methods.user.results import convert_result
from sensorimotor.methods.user.settings import UserMethodSettings
from sensorimotor.runs.records import MethodDefinition, ReportSection
from sensorimotor.store.code_hashing import hash_files, list_option_paths
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import Stage, StageContext, StageOutput, StageResult
from sensorimotor.store.steps import PlannedSteps, read_spec
from sensorimotor.store.user_code import UserCode, capture_user_traceback, find_user_modules
from sensorimotor_actors.errors import InputError

if TYPE_CHECKING:
    from sensorimotor.runs.view import RunView, TrialGroup

MAX_SUMMARY_METRICS = 8


def _plan_stages(
    settings: UserMethodSettings, description: MethodDescription, steps: PlannedSteps, seed: int
) -> list[Stage]:
    code = description.code
    data_hashes = hash_files(_list_data_files(settings.arguments, Path(code.directory)))
    build = partial(_build_fit_stage, code=code, arguments=settings.arguments, seed=seed, data_hashes=data_hashes)
    return [Stage("fit", 1, build, {"episodes": steps.stage}, unhashed_arguments={"files": description.files})]


def _list_data_files(arguments: Mapping[str, Any], base_directory: Path) -> Iterator[Path]:
    """Yield each path that a string in `arguments` names, and the contents of those that are directories.

    `base_directory`, the working directory and their parents are not searched: "" or "/" is rarely meant as a path.
    """
    roots = (base_directory.resolve(), Path.cwd())
    excluded_directories = {directory for root in roots for directory in (root, *root.parents)}
    for path in list_option_paths(arguments, base_directory):
        yield path
        if os.path.isdir(path) and path.resolve() not in excluded_directories:
            yield from path.rglob("*")


def _build_fit_stage(
    context: StageContext,
    episodes: StageOutput,
    code: UserCode,
    arguments: Mapping[str, Any],
    seed: int,
    data_hashes: list[tuple[str, str]],
    files: Mapping[str, bytes],
) -> StageResult:
    """Fit the method `code` on one worker. `data_hashes`, of the files that `arguments` name, only enters the key."""
    fit_method = partial(_fit_method, context.output_directory, episodes, arguments, seed, files)
    ((_, written_files),) = context.engine.map_on_actors(fit_method, [code], fresh=True)
    return StageResult(written_files)


def _fit_method(
    output_directory: StoragePath,
    episodes: StageOutput,
    arguments: Mapping[str, Any],
    seed: int,
    files: Mapping[str, bytes],
    code: UserCode,
) -> list[DataFile]:
    """Call the user's `fit`, and write its tables and model. `files` is the code from which the key was computed."""
    if any(files.get(path) != content for path, content in read_sources(code).items()):
        raise InputError(f"method.kind: the code of {code} was edited during the run. Run the experiment again.")
    with redirect_stdout(sys.stderr):  # Standard output is reserved for results.
        method = create_method(code, arguments)
        # One thread gives the same floating-point sums in this process's engine and on a Ray worker.
        with threadpool_limits(1), capture_user_traceback():
            result = method.fit(StoredEpisodes(episodes, read_spec(episodes)), seed)
    tables = convert_result(result)
    written_files = [output_directory.write_data_file("model", "bin", model_file.encode_model(result.model, files))]
    return written_files + [output_directory.write_table(name, table) for name, table in tables.items()]


def _list_findings(view: RunView, group: TrialGroup) -> list[str]:
    """Return one sentence with the first metrics of `group`."""
    kind = view.run.read_settings(group.trials[0])["method"]["kind"]
    values = [f"{name} = {estimate.format_value()}" for name, estimate in group.metrics.items()]
    return [f"The method {kind} reports {', '.join(values[:MAX_SUMMARY_METRICS]) or 'no metrics'}."]


USER_METHOD = MethodDefinition(
    settings_class=UserMethodSettings,
    plan_stages=_plan_stages,
    model_stage="fit",
    load_model=model_file.decode_model,
    report_section=ReportSection(_list_findings, trend_metrics=None),
    list_user_modules=lambda settings, base_directory: find_user_modules([settings.kind], base_directory),
)
