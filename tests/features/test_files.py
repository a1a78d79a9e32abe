import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from neural_harmonics import HarmonicsError
from neural_harmonics.features.reading import read_vectors
from neural_harmonics.features.writing import write_embeddings


@pytest.fixture
def values(rng):
    return rng.normal(size=(6, 4)).astype(np.float32)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".parquet", ".csv"])
def test_whatever_embed_writes_is_read_back(tmp_path, values, suffix):
    texts = {"id": list("012345"), "label": list("373737")}
    write_embeddings(path := tmp_path / f"features{suffix}", values, *texts.values())
    vectors = read_vectors(path, {})
    np.testing.assert_array_equal(vectors.values.astype(np.float32), values)
    assert vectors.texts == ({} if suffix == ".npy" else texts)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_safetensors_of_any_precision(tmp_path, values, dtype):
    tensor = torch.from_numpy(values).to(dtype)
    save_file({"z": tensor, "step": torch.ones(1)}, path := tmp_path / "z.safetensors")
    np.testing.assert_array_equal(read_vectors(path, {}).values, tensor.double())


def test_one_of_several_arrays_must_be_named(tmp_path, values):
    np.savez_compressed(path := tmp_path / "two.npz", early=values, late=-values)
    with pytest.raises(HarmonicsError, match="early, late: name one with --columns"):
        read_vectors(path, {})
    np.testing.assert_array_equal(read_vectors(path, {"columns": "late"}).values, -values)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda path: np.save(path, np.ones(3)), r"shape \(3,\)"),
        ("a.npy", lambda path: np.save(path, np.ones((0, 3))), r"shape \(0, 3\)"),
        ("a.npy", lambda path: np.save(path, np.array([[{}]])), "Python objects"),
        ("a.npz", lambda path: path.write_text("no"), "damaged"),
        ("a.safetensors", lambda path: path.write_text("no"), "damaged"),
        ("a.parquet", lambda path: pq.write_table(pa.table({"z": [[1], [2, 3]]}), path), "differ"),
        ("a.pt", lambda path: path.touch(), "Give one of"),
    ],
)
def test_other_files_are_refused_with_the_cause(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(HarmonicsError, match=message):
        read_vectors(tmp_path / name, {})
