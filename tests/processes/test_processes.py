"""Real processes: several at once, and killed."""

import json
import signal
import time

import numpy as np
import pytest
import torch

import neural_harmonics as nh
from neural_harmonics.methods import METHODS

STEPS = 16


def weights(folder):
    return (folder / "run" / "encoder.safetensors").read_bytes()


def losses(folder):
    lines = (folder / "run" / "metrics.jsonl").read_text().splitlines()
    return {record["step"]: record["loss"] for record in map(json.loads, lines)}


def texts(folder, name):
    return [(folder / f"{name} of {rank}").read_text() for rank in range(2)]


def have_one_encoder(folder):
    return np.array_equal(*(np.load(folder / f"harmonics of {rank}.npy") for rank in range(2)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_two_processes_have_the_gradients_of_one(device, launch, statuses, trained, tmp_path):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    for size in (1, 2):
        job = {"folder": tmp_path, "device": device, "teacher": trained}
        assert not any(statuses(launch("gradients", size, **job)))
    alone, *together = (
        torch.load(tmp_path / f"{name}.pt", "cpu") for name in ("0 of 1", "0 of 2", "1 of 2")
    )
    assert list(alone) == [*METHODS, "taught"]
    for method, gradients in alone.items():
        for name, expected in gradients.items():
            assert expected.norm() > 0, (method, name)
            for found in together:
                assert (found[method][name] - expected).norm() < 1e-3 * expected.norm(), (
                    method,
                    name,
                )


@pytest.mark.parametrize("size", [1, 2])
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(
    size, launch, statuses, rng, tmp_path
):
    (unbroken := tmp_path / "unbroken").mkdir()
    assert not any(statuses(launch("train", size, folder=unbroken, steps=STEPS)))

    upset = (0, "SIGKILL in a save", 5)
    ended = statuses(launch("train", size, folder=tmp_path, steps=STEPS, upset=upset))
    assert ended == [-signal.SIGKILL, 2][:size]
    assert list((tmp_path / "run").glob(".*.partial"))
    for _ in range(2):
        (begun := tmp_path / "step of 0").unlink(missing_ok=True)
        processes = launch("train", size, folder=tmp_path, steps=STEPS)
        while not begun.exists() and processes[0].is_alive():
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.06))
        processes[rng.integers(size)].kill()
        assert None not in statuses(processes)
    assert not any(statuses(launch("train", size, folder=tmp_path, steps=STEPS)))

    assert weights(tmp_path) == weights(unbroken)
    assert losses(tmp_path) == losses(unbroken)
    assert not list((tmp_path / "run").glob(".*.partial"))


def test_when_one_process_dies_the_other_says_so_and_exits(launch, statuses, tmp_path):
    processes = launch("train", 2, folder=tmp_path, steps=STEPS, upset=(1, "SIGKILL", 3))
    assert statuses(processes) == [2, -signal.SIGKILL]
    assert "Another process of this job has stopped" in (tmp_path / "error of 0").read_text()


def test_a_signal_to_one_stops_all_and_a_timed_run_ends_on_one_step(launch, statuses, tmp_path):
    processes = launch("train", 2, folder=tmp_path, minutes=0.05, upset=(1, "SIGTERM", 2))
    assert statuses(processes) == [143, 143]
    assert texts(tmp_path, "step") == ["2", "2"]
    assert not any(statuses(launch("train", 2, folder=tmp_path, minutes=0.05)))
    assert texts(tmp_path, "step") == [str(max(losses(tmp_path)) - 1)] * 2
    assert have_one_encoder(tmp_path)


def test_a_nan_on_one_process_is_skipped_by_all(launch, statuses, tmp_path):
    assert not any(statuses(launch("train", 2, folder=tmp_path, steps=5, upset=(1, "NaN", 2))))
    assert list(losses(tmp_path)) == [1, 2, 4, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 9}, "9 images cannot be shared equally among 2"),
        (
            {"by_rank": {1: {"seed": 3, "data": np.ones((9, 8, 8, 3))}}},
            "their images, seed",
        ),
    ],
)
def test_every_process_refuses_a_mistake(options, message, launch, statuses, tmp_path):
    assert statuses(launch("train", 2, folder=tmp_path, steps=2, **options)) == [2, 2]
    assert all(message in text for text in texts(tmp_path, "error"))
    assert not (tmp_path / "run").exists()


def test_five_images_on_two_processes_give_five_rows_in_order(
    launch, statuses, trained, pixels, save_image, tmp_path
):
    for name, image in zip("abcdef", pixels, strict=False):
        save_image(tmp_path / "data" / name / "1.png", image)
    (tmp_path / "data" / "e" / "1.png").write_bytes(b"")
    job = {"folder": tmp_path, "run": trained, "data": tmp_path / "data"}
    assert not any(statuses(launch("embed", 2, **job)))
    stored = np.load(tmp_path / "embeddings.npz")
    assert stored["labels"].tolist() == list("abcdf")
    assert stored["ids"].tolist() == [f"{name}/1.png" for name in "abcdf"]
    expected = nh.load(trained).embed(pixels[[0, 1, 2, 3, 5]])
    np.testing.assert_allclose(stored["embeddings"], expected, atol=1e-4)
    assert statuses(launch("embed", 2, **job)) == [2, 2]
    assert all("--overwrite" in text for text in texts(tmp_path, "error"))


def test_the_command_trains_as_one_process_does(launch, statuses, trained, colours, tmp_path):
    words = ["train", colours, "--out", tmp_path / "run", "--config", trained / "config.yaml"]
    words += ["--steps", 2]
    assert not any(statuses(launch("command", 2, folder=tmp_path, words=words)))
    main, other = texts(tmp_path, "output")
    assert "Verdict:" in main
    assert "Warning" not in main
    assert other == ""
    alone = json.loads((trained / "metrics.jsonl").read_text().splitlines()[0])["loss"]
    assert losses(tmp_path)[1] == pytest.approx(alone, rel=1e-2)
