import gc
import re
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from support import CASES, GPU_BACKENDS, device_of, relative_residual

import ldusolve as ldu
from ldusolve import gallery
from ldusolve.backends import open_engine
from ldusolve.backends.gpu import builder
from ldusolve.matrix.skew import Transport
from ldusolve.matrix.snapshot import RowScanner
from ldusolve.multigrid.coarsening import PairwiseAggregation, coarsen
from ldusolve.multigrid.cycle import Cycle, Shape
from ldusolve.multigrid.graph import graph_of
from ldusolve.multigrid.hierarchy import Hierarchy
from ldusolve.multigrid.level import Level
from ldusolve.multigrid.smoother import DampedJacobi
from ldusolve.preconditioners import amg
from ldusolve.program.operator import Product, Richardson
from ldusolve.runtime.team import Team
from ldusolve.storage.stored import NarrowCopy, store


def periodic():
    ring = sp.diags_array([-1.0, -1, 2, -1, -1], offsets=[-11, -1, 0, 1, 11], shape=(12, 12))
    return sp.kronsum(sp.kronsum(ring, ring), gallery.poisson((12,)).matrix.to_scipy())


def with_loners():
    return sp.block_diag(
        [sp.eye_array(500), gallery.poisson(12).matrix.to_scipy(), sp.eye_array(9)]
    )


PROBLEMS = {
    "stretched": lambda: gallery.stretched((12, 12, 24)).matrix,
    "two phases": lambda: gallery.two_phase(14).matrix,
    "periodic": periodic,
    "rows with no neighbours": with_loners,
    "damBreak": lambda: ldu.load(CASES / "damBreak_p_rgh.npz").matrix,
    "pitzDaily": lambda: ldu.load(CASES / "pitzDaily_p.npz").matrix,
}


def level_sizes(solver):
    return [
        int(cells.replace(",", "")) for cells in re.findall(r"(?m)^ +\d+ +([\d,]+) ", str(solver))
    ]


@pytest.fixture
def set_ups(monkeypatch):
    """Grows by one for each hierarchy that is built."""
    built = []
    monkeypatch.setattr(amg, "Hierarchy", lambda *a: built.append(1) or Hierarchy(*a))
    return built


@pytest.mark.parametrize("name", PROBLEMS)
def test_it_needs_no_tuning(name, backend):
    A = PROBLEMS[name]()
    b = np.random.default_rng(0).random(A.shape[0])
    limit = 45 if backend.name == "gpu-f32" else 40  # float32 restarts after five digits
    solution = ldu.solve(A, b, preconditioner="amg", backend=backend, max_iter=limit)
    assert relative_residual(A, b, solution.x) <= 1.001e-8


@pytest.mark.parametrize("method", ["bicgstab", "gmres"])
@pytest.mark.parametrize(("peclet", "vortex"), [(0.1, False), (100, False), (10, True)])
def test_convection_diffusion(backend, method, peclet, vortex):
    shape = (30, 30) if backend.name in GPU_BACKENDS else (200, 200)
    A, b, _ = gallery.convection_diffusion(shape, peclet=peclet, vortex=vortex)
    solution = ldu.solve(A, b, method=method, preconditioner="amg", backend=backend, max_iter=40)
    assert relative_residual(A, b, solution.x) <= 1.001e-8


def test_a_vortex_that_loses_its_diffusion_stays_quick():
    (mild, b, _), (swift, _, _) = (
        gallery.convection_diffusion((500, 500), peclet=peclet, vortex=True) for peclet in (1, 1000)
    )
    solver = ldu.Solver(mild, method="bicgstab", preconditioner="amg")
    assert solver.solve(b).iterations <= 39
    solver.update(swift)
    assert solver.solve(b).iterations <= 58


def test_swift_flow_at_an_angle_gets_square_aggregates():
    A, b, _ = gallery.convection_diffusion(40, peclet=100)
    assert ldu.solve(A, b, method="gmres", preconditioner="amg").iterations <= 17


def test_the_vortex_conserves_mass():
    M = gallery.convection_diffusion((9, 7, 3), vortex=True).matrix.to_scipy()
    np.testing.assert_allclose(M.sum(axis=0), M.sum(axis=1), atol=1e-12)


def test_iterations_hardly_grow_with_the_mesh():
    small, large = (ldu.solve(*gallery.poisson(m)).iterations for m in (16, 64))
    assert large <= min(25, 1.5 * small)


def test_update_keeps_the_set_up_for_an_equal_pattern(backend, set_ups):
    A, b, _ = gallery.two_phase(10)
    solver = ldu.Solver(A, preconditioner="amg", backend=backend)
    first = solver.solve(b)
    solver.update(ldu.LduMatrix(A.owner, A.neighbour, 4 * A.diag, 4 * A.upper))
    assert np.array_equal(solver.solve(b).x, first.x / 4)
    assert len(set_ups) == 1
    solver.update(gallery.two_phase((20, 10, 5)).matrix)
    assert solver.solve(b).success
    assert len(set_ups) == 2


def test_a_gpu_update_makes_no_buffer_and_no_pipeline(gpu):
    A, b, _ = gallery.two_phase(10)
    solver, device = ldu.Solver(A, preconditioner="amg", backend=gpu), device_of(gpu)
    solver.solve(b)
    gc.collect()
    device.memory.peak = held = device.memory.held
    compiled, down = device.kernels_compiled, device.counts["bytes down"]
    solver.update(moved := gallery.two_phase(10, position=0.6).matrix)
    assert device.counts["bytes down"] - down < A.n_cells  # only the survey's summary comes back
    assert relative_residual(moved, b, solver.solve(b).x) <= 1e-8
    assert device.memory.peak == held
    ldu.solve(*gallery.two_phase(11), preconditioner="amg", backend=gpu)
    assert device.kernels_compiled == compiled


def test_stale_aggregates_are_replaced(set_ups):
    A, b, _ = gallery.poisson((60, 60))
    solver = ldu.Solver(A)
    solver.solve(b)
    layered, counts = gallery.stretched((60, 60), ratio=1e4).matrix, []
    for _ in range(3):
        solver.update(layered)
        counts.append(solver.solve(b).iterations)
    assert len(set_ups) == 2
    assert counts[0] > 1.5 * counts[2]
    assert counts[2] == ldu.solve(layered, b).iterations


def test_rows_that_lose_their_dominance_get_aggregates_at_once():
    A, b, _ = gallery.poisson((60, 60))
    solver = ldu.Solver(A.with_coefficients(20 * A.diag, A.upper), preconditioner="amg")
    solver.update(A)
    assert solver.solve(b).iterations == ldu.solve(A, b).iterations


def test_a_moving_interface_costs_few_iterations_and_few_set_ups(set_ups):
    systems = [gallery.two_phase((48, 48), position=step / 200) for step in range(201)]
    solver, updated = ldu.Solver(systems[0].matrix), 0
    for A, b, _ in systems:
        solver.update(A)
        updated += solver.solve(b).iterations
    assert len(set_ups) < 30
    assert updated <= 1.3 * sum(ldu.solve(*system).iterations for system in systems)


def test_scipy_gets_a_linear_symmetric_cycle(backend):
    M = ldu.aspreconditioner(gallery.two_phase(10).matrix, preconditioner="amg", backend=backend)
    x, y = np.random.default_rng(0).random((2, 1000))
    assert M.dtype == np.float32
    np.testing.assert_allclose(M @ (x + 3 * y), M @ x + 3 * (M @ y), rtol=1e-4)
    assert x @ (M @ y) == pytest.approx(y @ (M @ x), rel=1e-5)


def test_a_hierarchy_takes_its_parts_and_cycles_nest(backend):
    class Lazy(DampedJacobi):
        def after(self, k, out, iterate, b):
            k.assign(out, iterate[0])

    A, b, _ = gallery.poisson(24)  # three levels, on a discrete card too
    stored = store(engine := open_engine(backend), A)
    stored.load(snapshot := RowScanner(A.topology, Team()).scan(A), snapshot.scale)
    (narrow := NarrowCopy(stored)).load(snapshot)
    x, y = engine.vector_for(stored.matrix), engine.vector_for(stored.matrix)
    engine.write(x, b, scale=snapshot.scale)

    def residual(smoother, cycles):
        coarsening = PairwiseAggregation(Transport.DIFFUSION)
        smoothing = partial(smoother, transport=Transport.DIFFUSION)
        coarse = list(coarsening.levels(finest := Level(engine, narrow.matrix), stored, snapshot))
        (hierarchy := Hierarchy(finest, coarse, coarsening, smoothing)).refresh()
        M = Richardson(
            Product(engine, stored.matrix), Cycle(hierarchy, Shape.K, Shape.K), cycles, x
        )
        engine.run(engine.record(lambda k: M.apply(k, y, x)))
        return relative_residual(A, b, engine.read(y))

    assert residual(DampedJacobi, 6) < 0.1 * residual(DampedJacobi, 1)
    assert residual(DampedJacobi, 6) < 0.5 * residual(Lazy, 6)


def test_print_shows_the_choices_and_the_levels():
    solver = ldu.Solver(gallery.poisson(16).matrix)
    assert "cg with amg on serial" in str(solver)
    assert level_sizes(solver) == [4096, 512, 32]
    assert "Operator complexity: 1.12" in str(solver)


def test_auto_follows_the_matrix():
    A, b, _ = gallery.poisson(16)
    solver = ldu.Solver(A.with_coefficients(2 * A.diag, A.upper))
    assert solver.solve(b).preconditioner != "amg"
    solver.update(A)
    assert solver.solve(b).preconditioner == "amg"


@pytest.mark.parametrize("norm", ["l2", "openfoam"])
def test_gmres_restarts(backend, norm):
    A, b, _ = gallery.convection_diffusion((12, 12), peclet=1)
    options = {"method": "gmres", "preconditioner": "jacobi", "backend": backend, "norm": norm}
    short, long = (ldu.solve(A, b, restart=restart, **options) for restart in (3, 20))
    assert short.iterations > long.iterations > 20
    assert relative_residual(A, b, short.x) < 1e-7


def test_a_hub_takes_all_its_leaves():
    cells = np.arange(9000)
    hubs, leaves = cells[::30], cells[cells % 30 > 0]
    owner, neighbour = np.r_[leaves // 30 * 30, hubs[:-1]], np.r_[leaves, hubs[1:]]
    diag = np.bincount(np.r_[owner, neighbour, 0])
    A = ldu.LduMatrix(owner, neighbour, diag, -np.ones(len(owner)))
    solver = ldu.Solver(A, preconditioner="amg")
    assert int(repr(solver).splitlines()[4].split()[1].replace(",", "")) <= len(hubs)
    assert solver.solve(np.ones(9000), rtol=1e-6).iterations < 40


def test_a_cell_joined_to_all_others_keeps_its_coarse_rows_sorted():
    A = gallery.poisson((70, 70)).matrix
    n, cells = A.n_cells, np.random.default_rng(0).permutation(A.n_cells)
    faces = np.r_[A.owner, np.full(n, n)], np.r_[A.neighbour, cells]
    A = ldu.LduMatrix(*faces, np.r_[A.diag + 0.01, 0.01 * n], np.r_[A.upper, np.full(n, -0.01)])
    stored = store(open_engine(ldu.get_backend("serial")), A)
    stored.load(RowScanner(A.topology, Team()).scan(A), 1.0)
    _, pattern, _ = next(coarsen(graph_of(stored)[0], stored.engine, symmetric=True))
    longest = max(np.split(pattern.columns, pattern.offsets[1:-1]), key=len)
    assert len(longest) > 500
    assert np.all(longest[1:] > longest[:-1])
    assert ldu.solve(A, np.ones(n + 1), preconditioner="amg").iterations < 25


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_set_up_on_the_device_repeats_and_matches_the_hosts(name, gpu, monkeypatch):
    A = PROBLEMS[name]()
    b, solutions = np.ones(A.shape[0]), []
    for least in np.inf, 0, 0:
        monkeypatch.setattr(builder, "LEAST_ROWS", least)
        solver = ldu.Solver(A, preconditioner="amg", backend=gpu)
        solutions.append(solver.solve(b, rtol=1e-5))
    host, first, again = solutions
    assert np.array_equal(first.x, again.x)
    assert abs(first.iterations - host.iterations) <= 2


def test_two_large_hubs_get_the_hosts_levels(gpu):
    """Their loops are longer than Mesa lets a shader run."""
    owner, weights = np.r_[0, np.arange(24_000) // 12_000], np.r_[1e5, np.ones(24_000)]
    neighbour = np.arange(1, len(owner) + 1)
    diag = np.bincount(np.r_[owner, neighbour], np.r_[weights, weights]) + 1e-3
    A = ldu.LduMatrix(owner, neighbour, diag, -weights)
    b = np.random.default_rng(0).standard_normal(A.n_cells)
    assert ldu.solve(A, b, preconditioner="amg", backend=gpu, rtol=1e-4, max_iter=8).success


def test_only_small_levels_leave_the_device(gpu):
    A, device = gallery.poisson(40).matrix, device_of(gpu)
    before = device.counts["bytes down"]
    ldu.Solver(A, preconditioner="amg", backend=gpu)
    assert device.counts["bytes down"] - before < 4 * A.n_faces


def test_a_line_longer_than_one_walk_coarsens():
    sizes = level_sizes(ldu.Solver(gallery.poisson((30_000,)).matrix, preconditioner="amg"))
    assert sizes[1] < 1.01 * 30_000 / 4


def test_bicgstab_gets_a_cycle_that_closed_streamlines_do_not_upset():
    systems = (gallery.convection_diffusion((m, m), vortex=True) for m in (250, 301, 400))
    assert max(ldu.solve(*system, method="bicgstab").iterations for system in systems) <= 32
