import numpy as np
import pytest

import ldusolve as ldu
from ldusolve.adapters.skfem import solver

skfem = pytest.importorskip("skfem", reason="scikit-fem is not installed")
poisson = pytest.importorskip("skfem.models.poisson")


def problem(element, constrain):
    basis = skfem.Basis(skfem.MeshTri().refined(5), getattr(skfem, element)())
    A, b = poisson.laplace.assemble(basis), poisson.unit_load.assemble(basis)
    return getattr(skfem, constrain)(A, b, x=1 + basis.doflocs[0] ** 2, D=basis.get_dofs())


@pytest.mark.parametrize("preconditioner", ["auto", "amg"])
@pytest.mark.parametrize("constrain", ["condense", "enforce", "penalize"])
@pytest.mark.parametrize("element", ["ElementTriP1", "ElementTriP2"])
def test_it_matches_the_direct_solver(element, constrain, preconditioner):
    system = problem(element, constrain)
    found = skfem.solve(*system, solver=solver(preconditioner=preconditioner))
    np.testing.assert_allclose(found, skfem.solve(*system), atol=1e-7)


def test_a_failure_raises():
    with pytest.raises(ldu.ConvergenceError):
        skfem.solve(*problem("ElementTriP1", "condense"), solver=solver(max_iter=1))
