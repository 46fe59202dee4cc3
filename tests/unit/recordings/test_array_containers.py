"""Tests of the HDF5, npz, zarr and Minari containers: links, codecs, corrupt data and size limits."""

import json
import shutil
import sys
import zipfile

import h5py
import numpy as np
import pytest
from dataset_writers import (
    create_layout_arrays,
    create_ramp,
    get_episode_lengths,
    get_episode_values,
    get_file_rows,
    get_gray_levels,
    get_sense_names,
    get_unused_streams,
    read_log,
    write_hdf5,
    write_minari_dataset,
    write_zarr,
)

from sensorimotor import InputError

ACTIONS = {"actions": create_ramp(30) / 7}


def write_virtual_dataset(path, source_slices):
    """Write 30 rows whose observations map to the whole `x` of each file in `source_slices`, at the given rows."""
    layout = h5py.VirtualLayout((30, 2), np.float32)
    for file_name, rows in source_slices.items():
        layout[rows] = h5py.VirtualSource(file_name, "x", (rows.stop - rows.start, 2))
    with h5py.File(write_hdf5(path, ACTIONS), "a") as file:
        file.create_virtual_dataset("observations", layout)
    return path


@pytest.mark.parametrize(("row_count", "message"), [(10**11, "the limit is"), (10**8, "never written")])
def test_declared_rows_without_data_are_rejected(row_count, message, tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for name in ("observations", "actions"):
            file.create_dataset(name, (row_count, 2), np.float32, chunks=(1000, 2))
    with pytest.raises(InputError, match=f"log.h5 declares {row_count:,} rows.*{message}"):
        read_log(tmp_path / "log.h5")


def test_external_links_are_followed_and_tracked(tmp_path):
    links = {f"data/demo_{number}": h5py.ExternalLink(f"part{number}.h5", "/") for number in range(2)}
    path = write_hdf5(tmp_path / "logs/all.h5", links)
    for number in range(2):
        write_hdf5(path.with_name(f"part{number}.h5"), ACTIONS | {"obs": create_ramp(30, start=30 * number)})
    assert read_log(path).read_table("steps")["obs"].to_pylist() == create_ramp(60).tolist()
    write_hdf5(path.with_name("part1.h5"), ACTIONS | {"obs": create_ramp(30, start=100)})
    assert read_log(path).read_table("steps")["obs"][30].as_py() == [100, 100]
    directory_output = read_log(path.parent)
    assert get_episode_lengths(directory_output) == [30, 30]
    assert [get_file_rows(directory_output)[name]["status"] for name in ("all.h5", "part0.h5")] == ["read"] * 2


@pytest.mark.parametrize("link_path", ["obs/force", "obs", "actions", "terminals", "data/demo_1", "data/demo_0/obs/x"])
def test_a_broken_external_link_is_an_error(link_path, tmp_path):
    prefix = "data/demo_0/" if link_path.startswith("data") else ""
    arrays = {f"{prefix}{name}": create_ramp(30) for name in ("obs/state", "actions")}
    arrays = {name: values for name, values in arrays.items() if not name.startswith(link_path)}
    path = write_hdf5(tmp_path / "log.h5", arrays | {link_path: h5py.ExternalLink("absent.h5", "/x")})
    with pytest.raises(InputError, match=r"external link to /x in absent\.h5"):
        read_log(path)


def test_an_unselected_broken_link_is_listed_and_a_cycle_is_ignored(tmp_path):
    links = {"calibration": h5py.ExternalLink("absent.h5", "/x"), "obs/parent": h5py.SoftLink("/")}
    output = read_log(write_hdf5(tmp_path / "log.h5", ACTIONS | {"obs/state": create_ramp(30)} | links))
    assert get_sense_names(output) == ["obs/state"]
    assert "absent.h5" in get_unused_streams(output)["calibration"]


def test_a_virtual_dataset_is_read_only_if_its_sources_are_complete(tmp_path):
    write_hdf5(tmp_path / "a.h5", {"x": create_ramp(10)})
    write_hdf5(tmp_path / "b.h5", {"x": create_ramp(20, start=10)})
    path = write_virtual_dataset(tmp_path / "log.h5", {"a.h5": slice(0, 10), "b.h5": slice(10, 30)})
    assert read_log(path).read_table("steps")["observations"].to_pylist() == create_ramp(30).tolist()
    write_hdf5(tmp_path / "b.h5", {"x": create_ramp(5)})
    with pytest.raises(InputError, match=r"b\.h5, has 10 of its 40 values"):
        read_log(path)
    write_hdf5(tmp_path / "b.h5", {"y": create_ramp(20)})
    with pytest.raises(InputError, match=r"x in b\.h5, is missing"):
        read_log(path)
    (tmp_path / "b.h5").unlink()
    with pytest.raises(InputError, match=r"x in b\.h5, is missing"):
        read_log(path)
    with pytest.raises(InputError, match="only 20 of its 60 values"):
        read_log(write_virtual_dataset(path, {"a.h5": slice(0, 10)}))


def test_truncated_external_storage_is_an_error(tmp_path):
    with h5py.File(write_hdf5(tmp_path / "log.h5", ACTIONS), "a") as file:
        file.create_dataset("obs", data=create_ramp(30), external=[(str(tmp_path / "obs.bin"), 0, 240)])
    assert get_episode_lengths(read_log(tmp_path / "log.h5")) == [30]
    (tmp_path / "obs.bin").write_bytes(bytes(100))
    with pytest.raises(InputError, match=r"obs\.bin, which is missing or truncated"):
        read_log(tmp_path / "log.h5")


@pytest.mark.parametrize("name", ["log.h5", "log.npz", "log.zarr.zip", "log.mp4"])
def test_a_corrupt_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"not what it says" * 20)
    with pytest.raises(InputError, match=f"{name} is not a readable"):
        read_log(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("log.h5", "h5py", "hdf5"), ("log.zarr.zip", "zarr", "zarr"), ("log.mp4", "av", "video")],
)
def test_a_missing_extra_gives_the_install_command(name, module, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).write_bytes(b"unread")
    with pytest.raises(InputError, match=rf"pip install .*\[{extra}\]"):
        read_log(tmp_path / name)


def test_compressed_and_fortran_order_npz_members_are_read(tmp_path):
    observations = np.arange(90.0).reshape(30, 3)
    np.savez_compressed(tmp_path / "log.npz", obs=np.asfortranarray(observations), task="lift", **ACTIONS)
    assert read_log(tmp_path / "log.npz").read_table("steps")["obs"].to_pylist() == observations.tolist()


class DirectoryCreator:
    """An object whose unpickling creates a directory."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_pickled_npz_members_are_never_loaded(tmp_path):
    objects = np.array([DirectoryCreator(tmp_path / "unpickled")] * 30)
    np.savez(tmp_path / "infos.npz", obs=create_ramp(30), infos=objects, **ACTIONS)
    assert "pickled" in get_unused_streams(read_log(tmp_path / "infos.npz"))["infos"]
    np.savez(tmp_path / "obs.npz", obs=objects, **ACTIONS)
    with pytest.raises(InputError, match="pickled Python objects"):
        read_log(tmp_path / "obs.npz")
    assert not (tmp_path / "unpickled").exists()


def test_an_npz_header_that_exceeds_its_data_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.npz", "w") as archive, archive.open("obs.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**11, 2)})
    with pytest.raises(InputError, match=r"obs\.npy declares the shape"):
        read_log(tmp_path / "log.npz")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("replay", {"zarr_format": 2}),
        ("replay.zarr.zip", {"zarr_format": 2}),
        ("replay.zip", {"zarr_format": 3}),
        ("replay.zarr", {"is_sharded": True}),
    ],
)
def test_zarr_versions_and_stores(name, options, tmp_path):
    arrays = {
        "data/state": create_ramp(200),
        "data/action": create_ramp(200),
        "meta/episode_ends": np.array([80, 140, 200]),
    }
    write_zarr(tmp_path / "logs" / name, arrays, **options)
    output = read_log(tmp_path / "logs")
    assert get_episode_lengths(output) == [80, 60, 60]
    assert output.read_table("steps")["state"].to_pylist() == create_ramp(200).tolist()


def test_a_zipped_zarr_directory_is_read(tmp_path):
    write_zarr(tmp_path / "replay.zarr", create_layout_arrays("d4rl"), 2)
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "replay.zarr")
    assert get_episode_lengths(read_log(tmp_path / "packed.zip")) == [30] * 3


def test_zarr_codecs_that_are_unknown_or_unsafe_are_not_run(tmp_path):
    path = write_zarr(tmp_path / "log.zarr", ACTIONS | {"obs/state": create_ramp(30), "obs/rgb": create_ramp(30)}, 2)
    metadata = json.loads((path / "obs/rgb/.zarray").read_text())
    (path / "obs/rgb/.zarray").write_text(json.dumps(metadata | {"compressor": {"id": "custom_jpegxl"}}))
    output = read_log(path)
    assert get_sense_names(output) == ["obs/state"]
    assert "custom_jpegxl" in get_unused_streams(output)["obs/rgb"]
    (path / "obs/rgb/.zarray").write_text(json.dumps(metadata | {"compressor": {"id": "pickle"}}))
    with pytest.raises(InputError, match="pickle codec"):
        read_log(path)


def test_a_change_to_hidden_zarr_metadata_causes_a_new_read(tmp_path):
    path = write_zarr(tmp_path / "log.zarr", ACTIONS | {"obs": create_ramp(30)}, 2)
    assert get_episode_values(read_log(path), "task") == [None]
    (path / ".zattrs").write_text(json.dumps({"task": "push"}))
    output = read_log(path)
    assert get_episode_values(output, "task") == ["push"]
    assert sum(row["row_count"] for row in get_file_rows(output).values()) == 30


def test_a_corrupt_zarr_chunk_is_an_error(tmp_path):
    path = write_zarr(tmp_path / "log.zarr", ACTIONS | {"obs": create_ramp(30)}, 2)
    (path / "obs/1.0").write_bytes(b"corrupt")
    with pytest.raises(InputError, match="obs has a chunk that cannot be decoded"):
        read_log(path)


@pytest.mark.parametrize("storage_format", ["arrow", "parquet"])
def test_the_padding_row_of_a_minari_table_is_not_a_step(storage_format, tmp_path):
    output = read_log(write_minari_dataset(tmp_path / "door-v0", storage_format))
    steps = output.read_table("steps")
    assert get_episode_lengths(output) == [12, 12]
    assert steps["observations/state"].to_pylist() == steps["action"].to_pylist() == create_ramp(24).tolist()
    assert get_gray_levels(output, "observations/image") == list(range(24))
