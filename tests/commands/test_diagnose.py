import json

import numpy as np
import pytest

import neural_harmonics as nh
from neural_harmonics.cli import main


@pytest.fixture
def healthy(rng):
    return rng.normal(size=(1000, 64)) / np.arange(1, 65) ** 0.5


def test_each_kind_of_fault_gets_its_verdict(healthy, rng, tmp_path, capsys):
    stray = healthy.copy()
    stray[17] *= 30
    arrays = [
        ("no fault found", healthy),
        ("no fault found", healthy[:40]),
        ("collapsed", np.zeros((50, 8))),
        ("collapsed", 5 + 1e-5 * healthy),
        ("collapsed", np.tile(healthy[:, :1], 64)),
        ("narrow", healthy[:, :5] @ rng.normal(size=(5, 64))),
        ("like noise", rng.normal(size=(1000, 64))),
        ("outliers", stray),
        ("too few rows", healthy[:1]),
        ("repeats", np.where(np.arange(1000)[:, None] % 2, healthy, 0)),
        ("outliers", healthy * np.where(np.arange(1000) < 20, 100, 1)[:, None]),
        ("no fault found", rng.normal(size=(1000, 3))),
    ]
    for index, (_, array) in enumerate(arrays):
        np.save(tmp_path / f"{index:02}.npy", array)
    files = sorted(map(str, tmp_path.iterdir()))
    assert main(["diagnose", *files, "--json"]) == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert [each["verdict"] for each in found] == [verdict for verdict, _ in arrays]
    assert found[0]["coherence"] == pytest.approx(nh.metrics.coherence(healthy))
    assert found[0]["effective_rank"] == pytest.approx(nh.metrics.effective_rank(healthy))
    assert found[7]["unusual"][0]["row"] == 17
    assert main(["diagnose", *files]) == 0
    assert "noise and untrained networks have a high rank too" in capsys.readouterr().out


def test_unusual_rows_are_named_by_their_ids(healthy, tmp_path):
    healthy[3] *= 30
    np.savez(tmp_path / "z.npz", embeddings=healthy, ids=[f"{i}.png" for i in range(1000)])
    np.savetxt(tmp_path / "z.csv", healthy, delimiter=",")
    stored, table = nh.diagnose([tmp_path / "z.npz", tmp_path / "z.csv"])
    assert (stored["unusual"][0]["id"], table["unusual"][0]["id"]) == ("3.png", "line 4")
    assert table["coherence"] == pytest.approx(stored["coherence"])


def test_arrays_are_diagnosed_as_their_files_are(healthy, tmp_path):
    np.save(path := tmp_path / "z.npy", healthy)
    (stored,) = nh.diagnose(path)
    assert nh.diagnose(healthy) == nh.diagnose(healthy.tolist()) == [stored | {"file": "array 1"}]
    same, narrow = nh.diagnose([path, healthy[:, :8]], against=healthy)
    assert (same["agreement"], narrow["file"]) == (None, "array 2")
    assert narrow["agreement"] == pytest.approx(nh.metrics.agreement(healthy[:, :8], healthy))


def test_a_missing_value_is_named_with_its_file(healthy, tmp_path):
    healthy[5, 2] = np.nan
    np.save(tmp_path / "z.npy", healthy)
    with pytest.raises(nh.HarmonicsError, match=r"z\.npy: Row 5 holds NaN"):
        nh.diagnose(tmp_path / "z.npy")


def test_every_rows_score_is_written(rng, tmp_path):
    rows = rng.normal(size=(50, 4))
    np.savez(tmp_path / "f.npz", embeddings=rows, ids=[f"image {n}" for n in range(50)])
    nh.diagnose(tmp_path / "f.npz", out=tmp_path / "scores.csv")
    table = np.loadtxt(tmp_path / "scores.csv", str, delimiter=",", skiprows=1)
    leverages = np.diag(rows @ np.linalg.pinv(rows))
    assert table[7, 0] == "image 7"
    np.testing.assert_allclose(table[:, 1].astype(float), leverages / leverages.mean())


def test_files_are_ranked_against_a_reference_whatever_their_order(healthy, rng, tmp_path, capsys):
    ids, order = np.arange(1000).astype(str), rng.permutation(1000)
    noisy = healthy + 0.2 * rng.normal(size=healthy.shape)
    np.savez(reference := tmp_path / "reference.npz", embeddings=healthy, ids=ids)
    np.savez(tmp_path / "shuffled.npz", embeddings=noisy[order], ids=ids[order])
    np.save(tmp_path / "unnamed.npy", noisy)
    files = [reference, tmp_path / "shuffled.npz", tmp_path / "unnamed.npy"]
    expected = pytest.approx(nh.metrics.agreement(noisy, healthy))
    found = nh.diagnose(files, against=reference)
    assert [each["agreement"] for each in found] == [None, expected, expected]
    assert main(["diagnose", *map(str, files), "--against", str(reference)]) == 0
    printed = capsys.readouterr()
    assert f"{found[1]['agreement']:.3f}" in printed.out
    assert "no ids to match" in printed.err


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (range(999), "It has 999 rows, and .* has 1,000"),
        (range(1, 1001), "It has the id 1000, which .* lacks"),
        ([0, *range(999)], "Its ids repeat"),
    ],
)
def test_a_file_of_other_items_than_the_references_is_refused(ids, message, healthy, tmp_path):
    np.savez(tmp_path / "reference.npz", embeddings=healthy, ids=range(1000))
    np.savez(tmp_path / "own.npz", embeddings=healthy[: len(ids)], ids=ids)
    with pytest.raises(nh.HarmonicsError, match=rf"own\.npz: {message}"):
        nh.diagnose(tmp_path / "own.npz", against=tmp_path / "reference.npz")
