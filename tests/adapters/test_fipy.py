import numpy as np
import pytest

from ldusolve.solver.workspace import Workspace

fipy = pytest.importorskip("fipy", reason="FiPy is not installed")

from ldusolve.adapters.fipy import LduSolver  # noqa: E402


def transient(solver, velocity=0.0):
    mesh = fipy.Grid2D(nx=20, ny=20, dx=0.05, dy=0.05)
    temperature = fipy.CellVariable(mesh, value=300.0)
    temperature.constrain(300.05, mesh.facesLeft)
    flow = fipy.FaceVariable(mesh, rank=1)
    equation = fipy.TransientTerm() + fipy.UpwindConvectionTerm(flow) == fipy.DiffusionTerm(1e-2)
    for step in range(30):
        flow[0] = velocity * (-1) ** step * ~mesh.exteriorFaces.value
        equation.solve(temperature, dt=0.01, solver=solver)
    return temperature.value - 300


@pytest.mark.parametrize("velocity", [0, 1e-4])
def test_a_small_rise_at_300_kelvin_matches_lu_with_one_set_up(velocity, monkeypatch):
    built, build = [], Workspace.__init__
    monkeypatch.setattr(Workspace, "__init__", lambda *all: built.append(build(*all)))
    expected = transient(fipy.solvers.scipy.LinearLUSolver(tolerance=1e-15), velocity)
    assert expected.max() > 0.02
    np.testing.assert_allclose(transient(LduSolver(), velocity), expected, atol=1e-9)
    assert len(built) == 1


@pytest.mark.slow
def test_coupled_equations_pass_their_fields(monkeypatch):
    def phases(solver):
        mesh = fipy.Grid2D(nx=56, ny=56, dx=0.5, dy=0.5)
        c = fipy.CellVariable(mesh, value=0.5 + 0.1 * np.sin(mesh.x.value * mesh.y.value))
        mu = fipy.CellVariable(mesh)
        transport = fipy.TransientTerm(var=c) == fipy.DiffusionTerm(1, var=mu)
        potential = fipy.ImplicitSourceTerm(1, var=mu) == -fipy.DiffusionTerm(1, var=c)
        (transport & potential).solve(dt=1, solver=solver)
        return c.value

    options, build = [], Workspace.__init__
    monkeypatch.setattr(Workspace, "__init__", lambda *all: options.append(all[2]) or build(*all))
    expected = phases(fipy.solvers.scipy.LinearLUSolver(tolerance=1e-15))
    np.testing.assert_allclose(phases(LduSolver()), expected, atol=1e-7)
    assert np.bincount(options[0].unknowns.fields).tolist() == [56**2] * 2


def steady():
    mesh = fipy.Grid2D(nx=30, ny=30)
    variable = fipy.CellVariable(mesh)
    variable.constrain(0, mesh.facesLeft)
    variable.constrain(1, mesh.facesRight)
    return variable, fipy.DiffusionTerm(1 + variable)


def test_sweeps_converge(backend):
    (variable, equation), solver = (
        steady(),
        LduSolver(backend=backend, preconditioner="amg", tolerance=1e-2),
    )
    residuals = [equation.sweep(variable, solver=solver) for _ in range(8)]
    assert residuals[-1] < 1e-5 * residuals[0]
    exact = np.sqrt(1 + 3 * variable.mesh.x.value / 30) - 1
    np.testing.assert_allclose(variable.value, exact, atol=2e-3)
    assert solver.convergence.status_name == "converged"


def test_a_failure_warns_as_fipys_do():
    variable, equation = steady()
    with pytest.warns(fipy.solvers.convergence.DivergenceWarning, match="max_iterations"):
        equation.solve(variable, solver=LduSolver(iterations=1, criterion="RHS"))


@pytest.mark.parametrize("criterion", ["RHS", "matrix"])
@pytest.mark.parametrize("held", [0, 3])
def test_cells_held_by_a_huge_source_do_not_swamp_the_tolerance(criterion, held):
    mesh = fipy.Grid2D(nx=12, ny=12)
    holds = fipy.CellVariable(mesh, value=1e14 * (mesh.x.value < 1))
    equation = fipy.DiffusionTerm() + 1 - fipy.ImplicitSourceTerm(holds) + held * holds
    equation.solve(field := fipy.CellVariable(mesh), solver=LduSolver(criterion=criterion))
    assert field.value.max() == pytest.approx(held + 66, rel=1e-5)
