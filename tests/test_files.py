import numpy as np
import pytest

import ldusolve as ldu
from ldusolve.report.samples import tangled


@pytest.mark.parametrize("symmetric", [True, False])
def test_a_saved_system_comes_back_whole(tmp_path, symmetric):
    A, (b, x0) = tangled(20, symmetric=symmetric), np.random.default_rng(0).random((2, 20))
    ldu.save(tmp_path / "system", A, b, x0)
    system = ldu.load(tmp_path / "system")
    for name in "owner", "neighbour", "diag", "upper", "lower", "is_symmetric":
        assert np.array_equal(getattr(system.matrix, name), getattr(A, name))
    assert np.array_equal([system.source, system.x0], [b, x0])
