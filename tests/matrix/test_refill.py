"""A SciPy matrix's next values, taken onto the faces of an earlier one."""

import numpy as np
import pytest
import scipy.sparse as sp

import ldusolve as ldu
from ldusolve.matrix.refill import Refill


def blocks(size, rng):
    pattern = ldu.gallery.poisson((5, 4)).matrix.to_scipy()
    M = sp.csr_array(sp.kron(pattern != 0, np.ones((size, size))))
    M.sort_indices()
    M.data = rng.uniform(1, 2, M.nnz)
    return M


def swap_two(M, row, rng):
    i, j = rng.choice(np.arange(*M.indptr[row : row + 2]), 2, replace=False)
    M.indices[[i, j]] = M.indices[[j, i]]


def repeat_one(M, row, rng):
    i, j = rng.choice(np.arange(*M.indptr[row : row + 2]), 2, replace=False)
    M.indices[i] = M.indices[j]


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("change", [lambda *_: None, swap_two, repeat_one])
def test_rows_in_any_order_give_scipys_matrix(size, change):
    rng = np.random.default_rng(0)
    refill = Refill(M := blocks(size, rng), ldu.LduMatrix.from_scipy(M, block_size=size))
    for row in list(range(M.shape[0])) * 3:
        change(M := blocks(size, rng), row, rng)
        np.testing.assert_array_equal(refill(M).to_scipy().toarray(), M.toarray())


@pytest.mark.parametrize("size", [1, 3])
def test_an_entry_off_the_faces_is_not_taken(size):
    M = blocks(size, np.random.default_rng(0))
    refill = Refill(M, ldu.LduMatrix.from_scipy(M, block_size=size))
    M.indices[M.indptr[1] - 1] = M.shape[0] - 1
    assert refill(M) is None
