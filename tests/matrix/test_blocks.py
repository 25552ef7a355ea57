"""A matrix with blocks or complex values is the dense one that its faces add up to."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import ldusolve as ldu

KINDS = [(size, dtype) for size in (1, 2, 3, 8) for dtype in (float, complex)][1:]


def random(rng, shape, dtype):
    values = rng.uniform(-1, 1, shape)
    return values + 1j * rng.uniform(-1, 1, shape) if dtype is complex else values


def tangled(size, dtype, *, mirrored=False, n=12):
    """With repeated and reversed faces, and loops. Returns the dense matrix too."""
    rng = np.random.default_rng(size)
    owner, neighbour = rng.integers(0, n, (2, 5 * n))
    diag, upper, lower = (random(rng, (count, size, size), dtype) for count in (n, 5 * n, 5 * n))
    lower = upper.transpose(0, 2, 1) if mirrored else lower
    dense = np.zeros((n, n, size, size), dtype)
    for place, values in (
        ((range(n),) * 2, diag),
        ((owner, neighbour), upper),
        ((neighbour, owner), lower),
    ):
        np.add.at(dense, place, values)
    A = ldu.LduMatrix(owner, neighbour, diag, upper, None if mirrored else lower)
    return A, dense.transpose(0, 2, 1, 3).reshape(n * size, -1)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(("size", "dtype"), KINDS)
def test_all_members(size, dtype, mirrored):
    A, dense = tangled(size, dtype, mirrored=mirrored)
    X = random(np.random.default_rng(0), (len(dense), 2), complex)
    assert (A.block_size, A.shape, A.n_cells) == (size, dense.shape, 12)
    copied = ldu.LduMatrix.from_scipy(sp.coo_array(dense), block_size=size)
    assert copied.block_size == size
    twins = A.T.T, pickle.loads(pickle.dumps(A)), A.with_coefficients(A.diag, A.upper, A.lower)
    for each, expected in (A, dense), (A.T, dense.T), *((twin, dense) for twin in (copied, *twins)):
        np.testing.assert_allclose(each.to_scipy().toarray(), expected, atol=1e-14)
        for x in X, X[:, 0].real:
            np.testing.assert_allclose(each @ x, expected @ x, atol=1e-13)
    assert np.shares_memory(A.T.diag, A.diag)


@pytest.mark.parametrize(("size", "dtype"), KINDS)
def test_symmetry_never_conjugates(size, dtype):
    _, dense = tangled(size, dtype)

    def is_symmetric(M):
        A = ldu.LduMatrix.from_scipy(sp.csr_array(M), block_size=size)
        return A.with_coefficients(A.diag, A.upper, A.lower.copy()).is_symmetric

    assert is_symmetric(dense + dense.T)
    assert not is_symmetric(dense)
    assert is_symmetric(dense + dense.conj().T) == (dtype is float)
    assert tangled(size, dtype, mirrored=True)[0].is_symmetric == (size == 1)  # by its diagonal


def test_coefficients_are_shared_and_a_lower_block_is_not_guessed():
    diag, upper = np.tile(np.eye(2), (2, 1, 1)), np.array([[[0.0, 1.0], [0.0, 0.0]]])
    mirrored, equal = (ldu.LduMatrix([0], [1], diag, upper, lower) for lower in (None, upper))
    upper *= 5
    assert (mirrored @ [1, 2, 3, 4]).tolist() == [21, 2, 3, 9]
    assert (equal @ [1, 2, 3, 4]).tolist() == [21, 2, 13, 4]


def test_bsr_still_gives_a_scalar_matrix():
    A = ldu.LduMatrix.from_scipy(sp.bsr_array(np.ones((4, 4)), blocksize=(2, 2)))
    assert (A.n_cells, A.block_size) == (4, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"upper": np.ones((1, 3, 3))},
            r"upper has shape \(1, 3, 3\), but must have shape \(1, 2, 2",
        ),
        ({"lower": [1.0]}, r"lower has shape \(1,\), but must"),
        ({"diag": np.ones((2, 2, 3))}, "diag must hold square blocks"),
        ({"diag": [1, 1]}, "upper must be one-dimensional"),
        ({"upper": [[[1, 1], [1]]]}, "upper is not an array of numbers"),
        ({"lower": [[[0, 0], [np.nan, 0]]]}, r"non-finite lower\[0, 1, 0\] = nan, in cell 1"),
    ],
)
def test_bad_blocks_are_named(change, message):
    arrays = {"diag": np.tile(3 * np.eye(2), (2, 1, 1)), "upper": np.ones((1, 2, 2))} | change
    with pytest.raises(ValueError, match=message):
        ldu.Solver(ldu.LduMatrix([0], [1], **arrays))


@pytest.mark.parametrize(
    ("size", "message"), [(4, "does not divide 6 unknowns"), (0, "at least 1")]
)
def test_a_block_size_that_does_not_fit(size, message):
    with pytest.raises(ValueError, match=message):
        ldu.LduMatrix.from_scipy(sp.eye_array(6), block_size=size)
