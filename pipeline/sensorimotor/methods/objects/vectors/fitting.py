"""The `objects` stage for vectors: it fits either method to the stored tensor, and writes the model and its tables."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from sensorimotor.methods.objects.evidence import Verdict, encode_statistics
from sensorimotor.methods.objects.settings import ObjectsSettings, PaperObjectsSettings
from sensorimotor.methods.objects.vectors import discovery, link_graph, paper, tensor_statistics
from sensorimotor.methods.objects.vectors.codebook import Codebook
from sensorimotor.methods.objects.vectors.counting import get_vector_senses, read_codebooks, unpack_codebook
from sensorimotor.methods.objects.vectors.model import ObjectModel
from sensorimotor.methods.objects.vectors.tensor import TensorCells, TensorReader
from sensorimotor.runs.tables import build_metrics_table
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import StageOutput
from sensorimotor_actors.episodes import Spec, to_numpy

EVIDENCE_COLUMNS = ("evidence", "reliability", "blind_reliability", "support", "copies")
COMMON_COLUMN_TYPES = {"object": pa.int64(), "states": pa.int64(), "share": pa.float64()}
OBJECTS_SCHEMA = pa.schema(COMMON_COLUMN_TYPES | {"links": pa.int64()} | dict.fromkeys(EVIDENCE_COLUMNS, pa.float64()))
PAPER_OBJECTS_SCHEMA = pa.schema(COMMON_COLUMN_TYPES | {"density": pa.float64()})


def write_model(
    output_directory: StoragePath,
    states: StageOutput,
    counts: StageOutput,
    method: ObjectsSettings | PaperObjectsSettings,
    seed: int,
) -> list[DataFile]:
    """Fit `method` to the outputs of the stages `states` and `counts`. Return the files of the model and its tables."""
    spec = Spec.model_validate(states.info["spec"])
    stored_codebook, action_codebook = read_codebooks(states.read_bytes("codebooks"))
    state_codebook = unpack_codebook(stored_codebook, spec)
    action_names = np.array(spec.action.names if spec.action.kind == "named" else [], str)
    read_tensor = partial(_read_partitions, counts)
    metrics: dict[str, float] = {"transitions": counts.info["transitions"], "states": state_codebook.size}
    if isinstance(method, PaperObjectsSettings):
        model, tables = _fit_paper_model(read_tensor, state_codebook, action_codebook, action_names, method, seed)
        metrics["clusters"] = len(tables["clusters"]["cluster"].unique())
    else:
        model = discovery.discover_objects(read_tensor, state_codebook, action_codebook, action_names, method, seed)
        records = [encode_statistics(discovered_object) for discovered_object in model.objects]
        tables = {"objects": _build_objects_table(model, records, OBJECTS_SCHEMA)}
    frequencies = state_codebook.frequencies
    metrics["objects_found"] = model.n_objects
    metrics["background_share"] = frequencies[model.background].sum() / frequencies.sum()
    metrics["enough_data"] = model.verdict != "too little data"
    tables["members"] = _build_members_table(model)
    tables["columns"] = _build_columns_table(model, spec)
    tables["metrics"] = build_metrics_table(metrics)
    model_file = output_directory.write_data_file("model", "npz", model.to_bytes())
    return [model_file, *(output_directory.write_table(name, table) for name, table in tables.items())]


def _read_partitions(counts: StageOutput) -> Iterator[TensorCells]:
    for file in counts.list_files("counts"):
        yield TensorCells(*(to_numpy(column)[:, 0] for column in counts.directory.read_table(file).columns))


def _fit_paper_model(
    read_tensor: TensorReader,
    states: Codebook,
    actions: Codebook,
    action_names: np.ndarray,
    method: PaperObjectsSettings,
    seed: int,
) -> tuple[ObjectModel, dict[str, pa.Table]]:
    """Return the model of Le Hir et al., fitted in one pass of `read_tensor`, and that method's tables."""
    frequencies = states.frequencies
    weights = np.zeros((states.size, states.size))
    forecasts = []
    for cells in read_tensor():
        forecasts.append(tensor_statistics.compute_modal_transitions(cells, frequencies, np.zeros(states.size, bool)))
        if method.motor:
            weights += paper.compute_sensorimotor_weights(cells, states.size, method.n_min, method.p_sim)
        else:
            weights += paper.compute_sensory_weights(cells, states.size)
    similarity = paper.symmetrize_weights(weights)
    clustering = paper.cluster_states(similarity, method.floor if method.motor else 0, method.max_clusters, seed)
    object_clusters, background_clusters = clustering.classify_clusters(frequencies)
    object_states = [np.flatnonzero(clustering.labels == cluster) for cluster in object_clusters]
    verdict: Verdict = "objects"
    if not object_clusters:
        is_conclusive = link_graph.estimate_retry_count(frequencies, actions.frequencies) >= method.n_min
        verdict = "nothing" if is_conclusive else "too little data"
    model = ObjectModel(
        states,
        actions,
        action_names,
        labels=link_graph.label_states(object_states, states.size),
        background=np.flatnonzero(np.isin(clustering.labels, background_clusters)),
        forecasts=tensor_statistics.concatenate_partitions(forecasts),
        verdict=verdict,
        objects=[],
        parameters={"n_states": method.n_states, "action_bins": method.action_bins, "random_state": seed},
    )
    records = [{"density": clustering.densities[cluster]} for cluster in object_clusters]
    objects_table = _build_objects_table(model, records, PAPER_OBJECTS_SCHEMA)
    return model, {"objects": objects_table} | _build_clustering_tables(clustering, similarity)


def _build_clustering_tables(clustering: paper.Clustering, similarity: np.ndarray) -> dict[str, pa.Table]:
    """Return the tables `cuts`, `clusters` and `similarity`, which reproduce the paper's figures."""
    ncuts = clustering.ncuts
    gaps = pa.array([None, *paper.compute_cut_gaps(ncuts).tolist(), None][: len(ncuts)], pa.float64())
    rows, columns = np.nonzero(similarity)
    return {
        "cuts": pa.table({"clusters": np.arange(len(ncuts)) + 1, "ncut": ncuts, "gap": gaps}),
        "clusters": pa.table({"state": np.arange(len(similarity)), "cluster": clustering.labels}),
        "similarity": pa.table({"state": rows, "other_state": columns, "similarity": similarity[rows, columns]}),
    }


def _build_objects_table(model: ObjectModel, records: list[dict], schema: pa.Schema) -> pa.Table:
    """Return one row per object: its entry in `records`, its number of states and its fraction of the steps."""
    state_fractions = model.states.frequencies / model.states.frequencies.sum()
    rows = []
    for index, record in enumerate(records):
        is_member = model.labels == index
        rows.append(record | {"object": index, "states": is_member.sum(), "share": state_fractions[is_member].sum()})
    return pa.Table.from_pylist(rows, schema)


def _build_members_table(model: ObjectModel) -> pa.Table:
    """Return one row per state that belongs to an object, with its count and its representative observation."""
    states = np.flatnonzero(model.labels >= 0)
    observations = pa.array(model.states.get_representative_rows()[states].tolist(), pa.list_(pa.float64()))
    counts = model.states.frequencies[states]
    return pa.table({"state": states, "object": model.labels[states], "count": counts, "observation": observations})


def _build_columns_table(model: ObjectModel, spec: Spec) -> pa.Table:
    """Return one row per observation or action column of `spec`, with how `model` uses it."""
    observation_names: list[str] = []
    for sense in get_vector_senses(spec):
        observation_names += sense.components or [f"{sense.name}{index}" for index in range(sense.shape[0])]
    action_names = ["action"] if spec.action.kind == "named" else list(spec.action.names)
    roles = ["observation"] * len(observation_names) + ["action"] * len(action_names)
    uses = model.states.uses + model.actions.uses
    return pa.table({"role": roles, "column": observation_names + action_names, "use": uses})
