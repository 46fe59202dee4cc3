"""Video files, and the decoding of frames by timestamp."""

import numpy as np
import pytest
from dataset_writers import (
    create_gray_frames,
    get_episode_lengths,
    get_file_rows,
    get_gray_levels,
    get_sense_names,
    read_log,
    write_hdf5_dataset,
    write_video,
)

from sensorimotor import InputError
from sensorimotor.sources.recordings import video
from sensorimotor.store.files import StoragePath

LEVELS = np.arange(0, 240, 4)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("clip.mp4", "libx264"),
        ("clip.MOV", "libx264"),
        ("clip.mkv", "libx264"),
        ("clip.ts", "libx264"),
        ("clip.avi", "libx264"),
        ("clip.avi", "mpeg4"),
        ("clip.avi", "mjpeg"),
        ("clip.webm", "libvpx"),
    ],
)
def test_every_frame_is_a_row_and_can_be_found_by_seeking(name, codec, tmp_path):
    path = write_video(tmp_path / name, create_gray_frames(LEVELS), rate=10, codec=codec)
    output = read_log(path)
    times = output.read_table("steps")["time"].to_pylist()
    assert get_episode_lengths(output) == [60]
    assert get_file_rows(output)[name]["dropped_row_count"] == 0
    assert output.info["spec"]["rate"] == pytest.approx(10)
    assert get_gray_levels(output, "video") == pytest.approx(LEVELS, abs=3)
    rows = [49, 3, 55, 24, 0]
    references = [{"seconds": times[row], "tolerance": 0.05} for row in rows]
    frames = video.read_frames(StoragePath(str(path)), references, None)
    assert [frame[0, 0, 1] for frame in frames] == pytest.approx(LEVELS[rows], abs=3)


def test_a_variable_frame_rate_gives_the_recorded_times(tmp_path):
    milliseconds = np.cumsum([0] + [40, 100, 70] * 19 + [5000, 40]).tolist()
    output = read_log(write_video(tmp_path / "clip.mkv", create_gray_frames(LEVELS), milliseconds=milliseconds))
    assert output.read_table("steps")["time"].to_pylist() == pytest.approx(np.array(milliseconds) / 1000)
    assert get_episode_lengths(output) == [58, 2]
    assert get_gray_levels(output, "video") == pytest.approx(LEVELS, abs=3)


def test_frames_are_rotated_for_display(tmp_path):
    frames = create_gray_frames([0, 0])
    frames[:, :24] = 200
    path = write_video(tmp_path / "clip.mp4", frames, rotation=90)
    (frame,) = video.read_frames(StoragePath(str(path)), [{"seconds": 0, "tolerance": 0.01}], None)
    assert frame.shape == (64, 48, 3)
    assert [frame[32, 5, 1], frame[32, 42, 1]] == pytest.approx([200, 0], abs=3)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.avi"])
def test_the_lost_frames_of_a_truncated_video_are_counted(name, tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(60, 48, 64, 3), dtype=np.uint8)
    options = {"movflags": "faststart"} if name == "clip.mp4" else None
    path = write_video(tmp_path / name, frames, container_options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    output = read_log(path)
    row_count = sum(get_episode_lengths(output))
    assert 20 < row_count < 40
    assert get_file_rows(output)[name]["dropped_row_count"] == pytest.approx(
        60 - row_count, abs=3 * (name == "clip.mkv")
    )


def test_a_playlist_does_not_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.mp4", create_gray_frames(LEVELS))
    (tmp_path / "clip.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match=r"clip\.mp4 is not a readable video"):
        read_log(tmp_path / "clip.mp4")


def test_videos_beside_another_log_are_read_only_if_selected(tmp_path):
    for number in range(2):
        write_video(tmp_path / f"logs/clip{number}.mp4", create_gray_frames(LEVELS[number:]))
    assert get_episode_lengths(read_log(tmp_path / "logs")) == [60, 59]
    write_hdf5_dataset(tmp_path / "logs/log.h5", "d4rl")
    output = read_log(tmp_path / "logs")
    assert get_sense_names(output) == ["observations"]
    assert get_file_rows(output)["clip0.mp4"]["status"] == "skipped"
    assert get_episode_lengths(read_log(tmp_path / "logs", observation="video")) == [60, 59]
