import numpy as np
import pytest
from scipy import linalg, sparse

from neural_harmonics import HarmonicsError, MatrixCompleter


def low_rank(rng, height=300, width=40, rank=3):
    return rng.normal(size=(height, rank)) @ rng.normal(size=(rank, width))


def with_gaps(matrix, rng, share=0.5, noise=0.1):
    noisy = matrix + rng.normal(0, noise, matrix.shape)
    return np.where(rng.random(matrix.shape) < share, np.nan, noisy)


def error_in_gaps(completed, truth, table):
    return np.sqrt(np.square(completed - truth)[np.isnan(table)].mean())


@pytest.mark.parametrize("rank", [1, 3, 12])
def test_the_rank_is_found_and_the_error_is_below_the_noise(rng, rank):
    truth = low_rank(rng, 300, 100, rank)
    table = with_gaps(truth, rng)
    model = MatrixCompleter().fit(table)
    assert model.n_components_ == rank
    assert error_in_gaps(model.transform(table), truth, table) < 0.08


def test_the_reported_errors_are_those_of_unseen_cells(rng):
    truth = low_rank(rng, 600) + rng.normal(0, 0.5, (600, 40))
    truth = (truth - truth.mean(0)) / truth.std(0)
    table = with_gaps(truth, rng, noise=0)
    model = MatrixCompleter().fit(table)
    assert model.error_ == pytest.approx(error_in_gaps(model.transform(table), truth, table), 0.1)
    assert model.baseline_error_ == pytest.approx(1, 0.1)


def test_unrelated_columns_are_not_overfitted(rng):
    truth = rng.normal(size=(200, 20))
    table = with_gaps(truth, rng, noise=0)
    model = MatrixCompleter().fit(table)
    assert error_in_gaps(model.transform(table), truth, table) < 1.03
    assert model.error_ > 0.95 * model.baseline_error_


def test_a_columns_unit_does_not_matter(rng):
    table, units = with_gaps(low_rank(rng), rng), np.logspace(-6, 9, 40)
    completed = MatrixCompleter().fit_transform((table + 100) * units) / units - 100
    np.testing.assert_allclose(completed, MatrixCompleter().fit_transform(table), atol=1e-6)


def test_an_empty_column_stays_and_the_input_is_untouched(rng):
    table = with_gaps(low_rank(rng), rng)
    table[:, 5], table[::2, 6], table[1::2, 6] = np.nan, 0.1, np.nan
    original, model = table.copy(), MatrixCompleter()
    with pytest.warns(UserWarning, match="no values, and stay NaN: 5"):
        completed = model.fit_transform(table)
    np.testing.assert_array_equal(table, original)
    np.testing.assert_array_equal(completed[~np.isnan(table)], table[~np.isnan(table)])
    assert np.isnan(completed).sum(0).tolist() == [0] * 5 + [300] + [0] * 34
    np.testing.assert_allclose(completed[:, 6], 0.1)
    assert model.undetermined(table)[:, 5].all()


def test_cells_that_nothing_determines_are_flagged(rng):
    own = linalg.block_diag(np.ones((150, 20)), np.ones((150, 20))) > 0
    table = np.where(own, with_gaps(low_rank(rng, rank=2), rng, 0.2), np.nan)
    table[0] = np.nan
    flagged = MatrixCompleter().fit(table).undetermined(table)
    assert flagged[0].all()
    np.testing.assert_array_equal(flagged[1:], ~own[1:])


def test_new_rows_are_completed_each_by_itself(rng):
    truth = low_rank(rng)
    table = with_gaps(truth, rng)
    model = MatrixCompleter().fit(table[:200])
    completed = model.transform(table[200:])
    assert error_in_gaps(completed, truth[200:], table[200:]) < 0.08
    np.testing.assert_allclose(model.transform(table[207:208])[0], completed[7])


def test_nan_sparse_and_triples_agree_and_a_stored_zero_counts(rng):
    table = with_gaps(low_rank(rng), rng).round()
    seen, gaps = np.nonzero(~np.isnan(table)), np.nonzero(np.isnan(table))
    expected = MatrixCompleter().fit_transform(table)[gaps]
    stored = sparse.csc_array((table[seen], seen), shape=table.shape)
    shuffled = rng.permutation(np.column_stack([*seen, table[seen]]))
    masked = np.ma.masked_equal(np.nan_to_num(table, nan=-999).astype(int), -999)
    for given in (stored, masked):
        np.testing.assert_allclose(MatrixCompleter().fit_transform(given)[gaps], expected)
    np.testing.assert_allclose(
        MatrixCompleter().fit_cells(*shuffled.T).predict_cells(*gaps), expected
    )


def test_cells_of_a_matrix_too_large_to_form_are_predicted(rng):
    left, right = rng.normal(size=(2, 16_000))
    rows, columns = np.divmod(rng.choice(16_000**2, 330_000, replace=False), 16_000)
    values = left[rows] * right[columns] + rng.normal(0, 0.1, len(rows))
    model = MatrixCompleter(1, scale_columns=False)
    model.fit_cells(rows[1000:], columns[1000:], values[1000:], shape=(16_000, 16_000))
    assert np.std(model.predict_cells(rows[:1000], columns[:1000]) - values[:1000]) < 0.2
    with pytest.raises(HarmonicsError, match="Use predict_cells"):
        model.transform(sparse.eye_array(16_000))


@pytest.mark.parametrize("seed", range(25))
def test_any_small_table_is_filled_within_reason(seed):
    rng = np.random.default_rng(seed)
    table = with_gaps(low_rank(rng, *rng.integers(1, 9, 3)), rng, rng.random(), 0).round(seed % 3)
    table[0] = np.nan_to_num(table[0])
    completed = MatrixCompleter().fit_transform(table)
    assert np.abs(completed).max() <= 10 * np.nanmax(np.abs(table))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.fit(np.full((3, 3), np.nan)), "Every cell is missing"),
        (lambda model: model.fit([[1, np.inf], [2, 3]]), "infinite"),
        (lambda model: model.fit_cells([0, 1, 1], [0, 2, 2], [1, 2, 3]), r"\(1, 2\) is given 2"),
        (lambda model: model.fit_cells([0.5], [0], [1]), "rows must be whole"),
        (lambda model: model.fit(np.eye(3)).predict_cells([-1], [0]), "from 0 to 2"),
        (lambda model: model.set_params(n_components=4).fit(np.eye(3)), "from 1 to 3"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(HarmonicsError, match=message):
        call(MatrixCompleter())
