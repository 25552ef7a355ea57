import numpy as np
import pytest
import scipy.sparse as sp

import ldusolve as ldu
from ldusolve.gates.samples import tangled

LINE = {"owner": [0, 1], "neighbour": [1, 2], "diag": [2, 2, 2], "upper": [-1, -1]}


def test_reversed_repeated_and_looped_faces_add_up():
    A = ldu.LduMatrix([0, 1, 2, 0], [1, 0, 2, 1], [10, 20, 30], [1, 2, 3, 4], [5, 6, 7, 8])
    dense = [[10, 1 + 6 + 4, 0], [5 + 2 + 8, 20, 0], [0, 0, 30 + 3 + 7]]
    assert np.array_equal(A.to_scipy().toarray(), dense)
    assert np.array_equal(A @ np.eye(3), dense)
    assert (A.shape, A.n_cells, A.n_faces, A.is_symmetric) == ((3, 3), 3, 4, False)


def test_float64_coefficients_are_shared_and_indices_are_copied():
    owner, diag = np.array([0, 1], np.int32), np.full(3, 2.0)
    A = ldu.LduMatrix(**LINE | {"owner": owner, "diag": diag})
    owner[1], diag[:] = 0, 3
    assert np.array_equal(A @ [1, 1, 1], [2, 1, 2])


@pytest.mark.parametrize("diag", [[2.0] * 3, np.full(3, 2, np.float32), np.full(6, 2.0)[::2]])
def test_other_coefficients_become_read_only_copies(diag):
    A = ldu.LduMatrix(**LINE | {"diag": diag})
    with pytest.raises(ValueError, match="read-only"):
        A.diag[0] = 1


def test_new_coefficients_share_the_topology():
    A = ldu.LduMatrix(**LINE)
    B = A.with_coefficients([3, 3, 3], [-1, -1], [-2, -2])
    assert B.topology is A.topology
    assert (A.is_symmetric, B.is_symmetric) == (True, False)
    assert np.array_equal(A.lower, A.upper)


def test_symmetry_is_judged_after_repeated_faces_are_summed():
    assert ldu.LduMatrix([0, 0], [1, 1], [5, 5], [1, 2], [2, 1]).is_symmetric


@pytest.mark.parametrize("symmetric", [True, False])
def test_scipy_round_trip(symmetric):
    M = tangled(50, symmetric=symmetric).to_scipy()
    A = ldu.LduMatrix.from_scipy(M)
    assert (A.to_scipy() != M).nnz == 0
    assert A.is_symmetric == symmetric


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"upper": [-1]}, "upper has length 1, but must have length 2"),
        ({"lower": [-1] * 3}, "lower has length 3"),
        ({"owner": [0]}, "owner has length 1"),
        ({"owner": [0, 1, 2]}, r"boundary faces, pass owner\[:2\]"),
        ({"neighbour": [1, 3]}, r"neighbour\[1\] = 3 is out of range"),
        ({"owner": [-1, 1]}, r"owner\[0\] = -1 is out of range"),
        ({"owner": [0, 2**32 + 1]}, r"owner\[1\] = 4294967297 is out of range"),
        ({"owner": [0.5, 1]}, "owner must hold integers"),
        ({"diag": np.eye(3)}, "diag must be one-dimensional"),
        ({"diag": ["a", "b", "c"]}, "diag must hold numbers"),
        ({"diag": sp.csr_array(np.ones((3, 1)))}, "diag is sparse"),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        ldu.LduMatrix(**LINE | change)


@pytest.mark.parametrize(
    ("M", "message"),
    [
        (sp.eye_array(2, 3), "must be square"),
        (np.eye(2), "not ndarray"),
        (sp.csr_array(([1.0, 1.0], [0, 7], [0, 1, 2]), shape=(2, 2)), "not a valid csr"),
    ],
)
def test_bad_scipy_matrices_are_refused(M, message):
    with pytest.raises(ValueError, match=message):
        ldu.LduMatrix.from_scipy(M)


def test_poisson_is_the_seven_point_laplacian():
    lines = [sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)) for n in (4, 3, 2)]
    A, b, x0 = ldu.gallery.poisson((4, 3, 2))
    assert (A.to_scipy() != sp.kronsum(sp.kronsum(lines[0], lines[1]), lines[2])).nnz == 0
    assert np.array_equal(b, np.random.default_rng(0).random(24))
    assert not x0.any()
