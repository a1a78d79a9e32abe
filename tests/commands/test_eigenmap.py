import numpy as np
import pandas
import pytest
from PIL import Image
from sklearn.preprocessing import scale

import neural_harmonics as nh
from neural_harmonics.cli import main


@pytest.fixture
def points(rng):
    return rng.normal(size=(80, 3)) * [1, 2, 500]


@pytest.fixture
def table(tmp_path, points):
    texts = {"id": [f"{i:03}" for i in range(80)], "kind": ["$a_{", "_b"] * 40}
    frame = pandas.DataFrame({**texts, **dict(zip("xyz", points.T, strict=True))})
    frame.to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False)
    return tmp_path / "table.csv"


def test_a_table_gives_its_text_its_coordinates_and_a_plot(table, points, tmp_path):
    flags = ["--dims", "3", "--method", "diffusion", "--distance", "standardised"]
    assert main(["eigenmap", str(table), "--out", str(tmp_path / "map.csv"), *flags]) == 0
    written = pandas.read_csv(tmp_path / "map.csv", dtype={"id": str})
    assert list(written) == ["id", "kind", "h1", "h2", "h3"]
    assert written["id"][7] == "007"
    expected = nh.DiffusionMap(3).fit_transform(scale(points))
    np.testing.assert_allclose(written.iloc[:, 2:], expected, atol=1e-8)
    assert np.asarray(Image.open(tmp_path / "map.png")).std() > 5


def test_an_array_or_a_table_needs_no_file_to_write(table, points):
    expected = nh.LaplacianEigenmaps(2).fit_transform(points)
    for source in (points, table):
        np.testing.assert_allclose(nh.eigenmap(source), expected, atol=1e-6)
    assert list(table.parent.iterdir()) == [table]
    assert main(["eigenmap", str(table)]) == 2


def test_columns_in_different_units_are_pointed_out(table, tmp_path, capsys):
    nh.eigenmap(table, tmp_path / "map.parquet", dims=1)
    assert "Column z varies" in capsys.readouterr().err


def test_embeddings_are_compared_by_cosine_and_pieces_are_named(tmp_path, rng, capsys):
    directions = np.repeat(np.eye(2), [30, 20], axis=0) + rng.normal(0, 0.01, (50, 2))
    np.save(tmp_path / "z.npy", directions * rng.uniform(0.01, 100, (50, 1)))
    z = nh.eigenmap(tmp_path / "z.npy", tmp_path / "map.csv", distance="cosine")
    assert "2 pieces, of 30, 20 distinct" in capsys.readouterr().err
    assert (z[:, 0] > 0).tolist() == [False] * 30 + [True] * 20


def test_a_gap_is_named_by_line_and_column(tmp_path):
    (table := tmp_path / "table.csv").write_text("x,y\n1,2\n\n3,\n5,7\n")
    with pytest.raises(nh.HarmonicsError, match="line 4, column y"):
        nh.eigenmap(table, tmp_path / "map.csv")


def test_an_existing_plot_is_not_replaced_unasked(table, tmp_path):
    (tmp_path / "map.png").write_text("mine")
    with pytest.raises(nh.HarmonicsError, match=r"map\.png exists"):
        nh.eigenmap(table, tmp_path / "map.csv")


def test_clusters_follow_rings_that_k_means_would_cut(rng, tmp_path):
    rings, angles = np.repeat([1, 2, 3], [300, 200, 100]), rng.uniform(0, 2 * np.pi, 600)
    points = (10 - 3 * rings + rng.normal(0, 0.1, 600)) * [np.cos(angles), np.sin(angles)]
    np.save(tmp_path / "rings.npy", points.T)
    nh.eigenmap(tmp_path / "rings.npy", tmp_path / "map.csv", clusters=3)
    assert pandas.read_csv(tmp_path / "map.csv")["cluster"].tolist() == rings.tolist()
    with pytest.raises(nh.HarmonicsError, match="at most the 600"):
        nh.eigenmap(tmp_path / "rings.npy", tmp_path / "more.csv", clusters=601)


def test_a_coded_class_is_text_or_gets_a_notice_and_an_unnamed_column_is_passed_over(
    rng, tmp_path, capsys
):
    table = pandas.DataFrame(rng.normal(size=(60, 3)), columns=[*"abc"]).assign(
        **{"Unnamed: 4": None}
    )
    for name in ("species", "sort"):
        table.assign(**{name: np.arange(60) % 3}).to_csv(tmp_path / "t.csv", index=False)
        nh.eigenmap(tmp_path / "t.csv", tmp_path / f"{name}.csv")
    assert list(pandas.read_csv(tmp_path / "species.csv")) == ["species", "h1", "h2"]
    assert "--ignore sort" in capsys.readouterr().err


def test_a_name_that_no_font_has_gets_a_number_and_a_notice(rng, tmp_path, capsys):
    labels = ["собака", "\U0010fffd"] * 20
    np.savez(tmp_path / "f.npz", embeddings=rng.normal(size=(40, 3)), labels=labels)
    nh.eigenmap(tmp_path / "f.npz", tmp_path / "m.csv")
    assert "In the legend, note 1 is \U0010fffd." in capsys.readouterr().err
