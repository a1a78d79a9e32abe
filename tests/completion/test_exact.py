import math

import cvxpy
import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from neural_harmonics import HarmonicsError
from neural_harmonics.completion import (
    cluster_share,
    minimise_nuclear_norm,
    nuclear_norm_lower_bound,
    plain_share,
    side_information_share,
)
from neural_harmonics.spectral import heat_kernel, neighbour_graph


def hidden(matrix, seen):
    return np.where(seen, matrix, np.nan)


def relative_error(guess, truth):
    return np.linalg.norm(guess - truth) / np.linalg.norm(truth)


def cvxpy_optimum(matrix, seen, left, right):
    core = cvxpy.Variable((left.shape[1], right.shape[1]))
    agrees = (left @ core @ right.T)[seen] == matrix[seen]
    return cvxpy.Problem(cvxpy.Minimize(cvxpy.normNuc(core)), [agrees]).solve(cvxpy.CLARABEL)


@pytest.mark.parametrize("has_side", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_optimum_is_cvxpys_and_the_dual_certifies_it(seed, has_side):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(n, 8 if has_side else n))).Q for n in (14, 11))
    matrix = left @ rng.normal(size=(left.shape[1], right.shape[1])) @ right.T * 10.0 ** (seed - 2)
    seen = rng.random(matrix.shape) < 0.3
    spaces = {"column_space": left, "row_space": right} if has_side else {}
    result = minimise_nuclear_norm(hidden(matrix, seen), **spaces)

    norm = np.linalg.norm(result.matrix, "nuc")
    assert norm == pytest.approx(cvxpy_optimum(matrix, seen, left, right), rel=1e-4)
    assert result.nuclear_norm == pytest.approx(norm)
    np.testing.assert_array_equal(result.matrix[seen], matrix[seen])
    assert not result.dual[~seen].any()
    assert np.linalg.norm(left.T @ result.dual @ right, 2) <= 1 + 1e-9
    assert result.gap == pytest.approx(1 - np.vdot(result.dual, matrix) / norm, abs=1e-9)
    assert result.gap < 1e-4


def test_a_low_rank_matrix_is_recovered_from_sparse_input(rng):
    matrix = rng.normal(size=(50, 2)) @ rng.normal(size=(2, 40))
    sampled = sparse.csr_array(matrix * (rng.random(matrix.shape) < 0.5))
    assert relative_error(minimise_nuclear_norm(sampled).matrix, matrix) < 1e-4


def test_side_information_recovers_from_samples_too_few_without_it(rng):
    left, right = rng.normal(size=(2, 60, 15))
    matrix = left @ rng.normal(size=(15, 2)) @ rng.normal(size=(2, 15)) @ right.T
    # 160 cells are fewer than the 225 of the core, and than the 236 freedoms of a rank-2 matrix.
    sampled = hidden(matrix, rng.permutation(3600).reshape(60, 60) < 160)
    helped = minimise_nuclear_norm(sampled, column_space=left, row_space=right)
    assert relative_error(helped.matrix, matrix) < 1e-4
    assert relative_error(minimise_nuclear_norm(sampled, tol=1e-3).matrix, matrix) > 0.5


def test_stopping_early_warns_and_reports_the_true_gap(rng):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        result = minimise_nuclear_norm(
            hidden(rng.random((9, 9)), np.tri(9, dtype=bool)), max_iter=2
        )
    assert result.gap > 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_proposition_4_1_bounds_every_completion(seed):
    rng = np.random.default_rng(seed)
    kernel = heat_kernel(neighbour_graph(rng.normal(size=(24, 2))), 1, kind="symmetric")
    blocks, z = rng.permutation(24) // 3, np.linalg.qr(rng.normal(size=(24, 10))).Q
    mask = blocks[:, None] == blocks
    bound = nuclear_norm_lower_bound(z, hidden(kernel, mask), blocks)
    assert bound == pytest.approx(np.trace(z.T @ (mask * kernel) @ z))
    assert bound == pytest.approx(nuclear_norm_lower_bound(z, sparse.csr_array(kernel), blocks))
    assert 0 < bound <= minimise_nuclear_norm(hidden(kernel, mask)).nuclear_norm


def test_the_shares_match_values_worked_out_apart():
    assert plain_share(math.e**3 / 2, rank=2, coherence=5, c0=1) == pytest.approx(180 / math.e**3)
    side = {"side_rank": math.e, "side_coherence": math.e, "c0": 3}
    share = side_information_share(math.e**4, rank=2, coherence=5, **side)
    assert share == pytest.approx(240 / math.e**6)


def test_the_cluster_bound_meets_cifars_observed_share_at_epoch_864():
    side = {"smallest_cluster": 5000, "side_rank": 512, "side_coherence": 20, "c0": 5}
    assert cluster_share(100_000 * 864, **side) <= 1 / 50_000 < cluster_share(100_000 * 863, **side)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: minimise_nuclear_norm([[1, np.inf]]), "infinite"),
        (lambda: minimise_nuclear_norm(sparse.eye_array(3000)), "limit of 4,000,000"),
        (lambda: minimise_nuclear_norm(np.eye(3), column_space=np.ones((3, 1))), "No matrix"),
        (lambda: minimise_nuclear_norm(np.eye(3), row_space=np.ones((2, 1))), "rows of row_space"),
        (lambda: nuclear_norm_lower_bound(np.ones((2, 1)), np.eye(2), [0, 1]), "ZᵀZ = I"),
        (lambda: plain_share(10, rank=0, coherence=1, c0=1), "rank must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(HarmonicsError, match=message):
        call()
