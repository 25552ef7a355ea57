"""Checks that every rank runs. test_mpi.py starts them, by name, under mpiexec."""

import itertools
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import ldusolve as ldu
from benchmarks.rank_jobs import poisson_block
from ldusolve.backends.cpu.distributed import DistributedCpuEngine as Engine
from ldusolve.gates import samples
from ldusolve.gates.split_checks import Scattered, split_gates
from ldusolve.mpi import DistributedMatrix, Interface, partition
from ldusolve.multigrid import coarsening
from ldusolve.runtime import messages
from ldusolve.runtime.team import available_threads
from ldusolve.solver import merged
from tests.support import with_boundary_rows

COMM = MPI.COMM_WORLD
RANK, SIZE, LAST = COMM.rank, COMM.size, COMM.size - 1
CASES = sorted((Path(__file__).parents[2] / "cases").glob("*.npz"))


def is_same_everywhere(value):
    return all(other == value for other in COMM.allgather(value))


def solve_scattered(A, b, x0=None, **options):
    """The solution, and all of its x."""
    scattered = Scattered(A if isinstance(A, ldu.LduMatrix) else ldu.LduMatrix.from_scipy(A))
    guess = None if x0 is None else x0[scattered.cells]
    solution = ldu.solve(scattered.matrix, b[scattered.cells], guess, check=False, **options)
    assert is_same_everywhere((solution.message, solution.history.tolist()))
    return solution, scattered.joined(solution.x)


def chain(n=200):
    """Each rank's n cells of one line, with zero beyond its ends."""
    local = ldu.gallery.poisson((n,)).matrix
    ends = (RANK - 1, 0), (RANK + 1, n - 1)
    return local, [Interface(r, [cell], np.array([-1.0])) for r, cell in ends if 0 <= r < SIZE]


def closed_box(side):
    M = ldu.gallery.poisson((side, side)).matrix.to_scipy()
    return M - sp.diags_array(M.sum(axis=1))


@contextmanager
def cards(numbers):
    """As if each rank had the GPU of that number."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merged, "gpu_of", lambda backend, ranks: numbers[ranks.rank])
        yield


def real_systems(count=None):
    for path in CASES[: count and int(count)]:
        A, b, x0 = system = ldu.load(path)
        part = partition(system if RANK == 0 else None)
        options = {"norm": "openfoam", "atol": 1e-8, "rtol": 0}
        solution = ldu.solve(part.matrix, part.source, part.x0, **options)
        x, product = part.gather(solution.x), part.gather(part.matrix @ part.x0)
        if RANK:
            assert x is None
            continue
        alone, M = ldu.solve(*system, **options), A.to_scipy()
        assert (solution.status, solution.method) == (alone.status, alone.method), path
        assert solution.initial_residual == pytest.approx(alone.initial_residual, rel=1e-6)
        assert abs(b - M @ x).sum() / abs(b - M @ x0).sum() * alone.initial_residual <= 1.001e-8
        assert np.all(abs(product - M @ x0) <= 1e-14 * (abs(M) @ abs(x0)))


def gates(name):
    matrices = {f"tangled({size})": samples.tangled(size) for size in (0, 33, 257, 3000)}
    matrices |= {"box": samples.boxed((43, 9, 7)), "real": ldu.load(CASES[0]).matrix}
    found = split_gates(matrices, ldu.get_backend(name), with_solves=name == "serial")
    assert "true_residual, its sums" in {gate.kernel for gate in found}
    assert not [gate for gate in found if not gate.passed]


def a_lost_message_fails_the_gates():
    table_of = messages.table_of

    def with_zeros(outgoing, incoming):
        lost = {rank: zeros[: len(a)] for rank, a in outgoing.items() if a.dtype == np.float32}
        return table_of(outgoing | lost, incoming)

    matrices, zeros = {"tangled": samples.tangled(300)}, np.zeros(300, np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(messages, "table_of", with_zeros)
        found = split_gates(matrices, ldu.get_backend("serial"), with_solves=False)
    assert {gate.precision for gate in found if not gate.passed} == {"float32"}


def multigrid_spans_the_ranks():
    A, b = poisson_block(48)
    solver = ldu.Solver(A, preconditioner="amg")
    levels = str(solver).splitlines()[3:-1]
    assert [line.endswith("gathered") for line in levels[:3]] == [False, False, True]
    first = solver.solve(b)
    assert first.iterations <= 20
    assert np.array_equal(ldu.solve(A, b, preconditioner="amg").x, first.x)

    kept = solver._workspace.set_up.preconditioner.cycle
    for array in A.local.diag, A.local.upper, *(each.coefficients for each in A.interfaces):
        array *= 3
    for following in A, DistributedMatrix(A.local.to_scipy(), A.interfaces):
        solver.update(following)
        np.testing.assert_allclose(3 * solver.solve(b).x, first.x, rtol=1e-6)
    assert solver._workspace.set_up.preconditioner.cycle is kept

    solver.update(other := DistributedMatrix(*chain()))
    np.testing.assert_allclose(other @ solver.solve(np.ones(200)).x, 1, atol=1e-6)


def a_border_is_reused_only_if_all_ranks_have_it():
    def matrix(local, cells):
        return DistributedMatrix(local, [Interface(1 - RANK, cells, [-1.0, -1.0])])

    mesh, other = (ldu.gallery.poisson((4,)).matrix for _ in range(2))
    first, x = matrix(mesh, [0, 3]), np.arange(4.0)
    assert matrix(mesh, [0, 3])._border is first._border
    matrix(*[(mesh, [0, 3]), (other, [3, 0])][RANK])
    assert np.array_equal(matrix(mesh, [0, 3]) @ x, first @ x)


def every_choice_with_every_level_split():
    coarsening._GATHERED, gathered = 200, coarsening._GATHERED
    A, b, _ = ldu.gallery.convection_diffusion((50, 50), peclet=1)
    for method, name in itertools.product(["bicgstab", "gmres"], ["none", "jacobi", "dilu", "amg"]):
        solution, x = solve_scattered(A, b, method=method, preconditioner=name)
        assert solution.final_residual == pytest.approx(np.linalg.norm(b - A @ x), rel=1e-4)
        assert solution.success, solution.message
    coarsening._GATHERED = gathered


def floating_regions(backend="auto"):
    held = ldu.gallery.poisson((9, 9)).matrix.to_scipy()
    A = sp.block_diag([closed_box(20), held, closed_box(3), closed_box(15)], "csr")
    exact = np.random.default_rng(0).standard_normal(A.shape[0])
    x0 = np.full(len(exact), 5.0)
    for name in ["jacobi"] * (backend == "auto") + ["amg"]:
        options = {"preconditioner": name, "backend": backend, "rtol": 1e-11}
        solution, x = solve_scattered(A, A @ exact, x0, **options)
        assert solution.status == "converged"
        np.testing.assert_allclose(x, ldu.solve(A, A @ exact, x0, **options).x, atol=1e-7)
    solution, _ = solve_scattered(
        A, A @ exact + (np.arange(len(exact)) == 600), preconditioner="amg", backend=backend
    )
    assert solution.status == "inconsistent"
    assert "imbalance of 1 " in solution.message
    assert "region of 225 cells" in solution.message


def boundary_rows_in_other_units():
    for scale in 1e-6, 1e6:
        A, b, exact = with_boundary_rows(48, scale)
        scattered = Scattered(ldu.LduMatrix.from_scipy(A))
        solver = ldu.Solver(scattered.matrix, preconditioner="amg")
        solution = solver.solve(b[scattered.cells], max_iter=25)
        np.testing.assert_allclose(scattered.joined(solution.x), exact, atol=1e-4)
        assert solver.solve((A.T @ exact)[scattered.cells], transpose=True, max_iter=40).success


def a_face_of_zero_parts_regions():
    local, interfaces = chain(10)
    local.diag[[0, -1]] = 1
    cut = [each._replace(coefficients=[0.0]) for each in interfaces]
    b = np.linspace(-1, 1, 10)
    solution = ldu.solve(DistributedMatrix(local, cut), b, np.full(10, float(RANK)))
    assert solution.x.mean() == pytest.approx(RANK, abs=1e-12)


def penalty_rows():
    A, b, _ = ldu.gallery.poisson((20, 20))
    A.diag[7], b[7] = 1e30, 3e30
    solution, x = solve_scattered(A, b)
    assert solution.success
    np.testing.assert_allclose(x, ldu.solve(A, b).x, rtol=1e-6)


def ranks_without_cells():
    A, b, _ = ldu.gallery.poisson(12)
    own = (A, b) if RANK == LAST else (ldu.LduMatrix([], [], [], []), [])
    for name in "jacobi", "dic", "amg":
        solution = ldu.solve(
            DistributedMatrix(own[0], []), own[1], b if RANK == LAST else None, preconditioner=name
        )
        assert len(solution.x) == len(own[1])
        assert solution.iterations == ldu.solve(A, b, b, preconditioner=name).iterations
    assert ldu.solve(DistributedMatrix(ldu.LduMatrix([], [], [], []), []), []).success


def bad_input_raises_everywhere():
    local, interfaces = chain()
    first, b = interfaces[0], np.ones(200)

    def only_last(bad, good):
        return bad if RANK == LAST else good

    for bad, complaint in [
        ([first._replace(cells=[200])], rf"on rank {LAST}: interfaces\[0\].cells\[0\] = 200"),
        ([first._replace(rank=SIZE)], f"only {SIZE} ranks"),
        ([first._replace(rank=LAST)], "this rank itself"),
        ([first._replace(coefficients=[1, 2])], "coefficients has length 2"),
        ([tuple(first)], "must be an Interface"),
        ([], f"but rank {LAST} has none"),
        ([first._replace(coefficients=[np.nan])], r"non-finite interfaces\[0\].coefficients\[0\]"),
        ([first._replace(coefficients=[-0.5])], f"not symmetric: in row 199 on rank {LAST - 1}"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            ldu.Solver(DistributedMatrix(local, only_last(bad, interfaces)), method="cg")

    solver = ldu.Solver(A := DistributedMatrix(local, interfaces), preconditioner="dic")
    before = solver.solve(b).x
    singular = local.with_coefficients(only_last(0 * local.diag, local.diag), local.upper)
    for call, complaint in [
        (lambda: solver.solve(only_last(b * np.inf, b)), rf"on rank {LAST}: non-finite b\[0\]"),
        (lambda: solver.solve(only_last(b[1:], b)), "b has length 199"),
        (lambda: solver.solve(b, rtol=only_last(0.1, 0.2)), "rtol must be the same on every rank"),
        (lambda: solver.update(only_last(local, A)), "the same ranks"),
        (lambda: solver.update(DistributedMatrix(singular, interfaces)), "zero diagonal in row 0"),
        (lambda: ldu.Solver(A, backend=only_last("abacus", "auto")), "unknown backend"),
        (lambda: ldu.aspreconditioner(A), "not DistributedMatrix"),
        (lambda: partition(None), "rank 0 must pass a System"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            call()
        assert np.array_equal(solver.solve(b).x, before)
    with pytest.raises(ldu.ConvergenceError):
        solver.solve(b, max_iter=1)


def an_exception_anywhere_raises_everywhere():
    A, b = poisson_block(20)
    expected = ldu.solve(A, b, preconditioner="amg").x
    with pytest.raises(ZeroDivisionError):
        ldu.solve(A, b, callback=(lambda i, _: 1 / (i - 3)) if RANK == LAST else None)

    stop = StopIteration()

    def cancel(iteration, _):
        if iteration == 2:
            raise stop

    for _ in range(2):
        with pytest.raises(StopIteration):
            ldu.solve(A, b, callback=cancel if RANK == 0 else None)

    for method, step in ("run", 7), ("allocate", 5), ("write", 11), ("get", 3):
        for failing in itertools.count(0, step):
            calls, original = itertools.count(), getattr(Engine, method)

            def faulty(*args, calls=calls, failing=failing, original=original, **options):
                if next(calls) == failing and RANK == LAST:
                    raise MemoryError("planted")
                return original(*args, **options)

            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(Engine, method, faulty)
                try:
                    ldu.solve(A, b, preconditioner="amg", max_iter=3, check=False)
                    raised = False
                except MemoryError:
                    raised = True
            assert is_same_everywhere(raised)
            if not raised:
                assert failing > 0
                break
    assert np.array_equal(ldu.solve(A, b, preconditioner="amg").x, expected)


def communicators_and_cores():
    alone = COMM.Split(RANK)
    A, b, _ = ldu.gallery.poisson(8)
    for _ in range(2100):  # more than MPICH has contexts
        matrix = DistributedMatrix(A, [], alone)
    assert np.array_equal(ldu.solve(matrix, b).x, ldu.solve(A, b).x)
    alone.Free()
    with pytest.raises(ValueError, match="comm was freed"):
        ldu.solve(matrix, b)
    with pytest.raises(ValueError, match="comm must be an mpi4py intracommunicator"):
        DistributedMatrix(A, [], "world")
    for backend in "parallel", ldu.get_backend("parallel"):
        solver = ldu.Solver(DistributedMatrix(A, []), backend=backend)
        assert f"up to {max(1, available_threads() // SIZE)} threads" in str(solver)


def only_halos_cross_the_bus():
    A, b = poisson_block(32)
    with cards(range(SIZE)):
        solver = ldu.Solver(A, backend="gpu", preconditioner="jacobi")
    device, traffic = solver._workspace.engine.local.device, []
    for iterations in 1, 1, 2:
        before = device.counts["bytes up"] + device.counts["bytes down"]
        solver.solve(b, max_iter=iterations, check=False)
        traffic.append(device.counts["bytes up"] + device.counts["bytes down"] - before)
    halo = 8 * sum(len(each.cells) for each in A.interfaces)
    assert 2 * halo <= traffic[2] - traffic[1] <= 2 * halo + 2048


def the_ladder(backend):
    held, rng = ldu.gallery.poisson((12, 12)).matrix.to_scipy(), np.random.default_rng(0)
    border = sp.csr_array(np.ones((1, 144)))
    for A in (
        held - 1.7 * sp.eye_array(144),
        sp.block_array([[closed_box(12), border.T], [border, None]]),
        sp.diags_array(rng.uniform(1, 9, 144)) @ closed_box(12),
    ):
        exact = rng.standard_normal(A.shape[0])
        solution, x = solve_scattered(A, A @ (exact - exact.mean()), backend=backend)
        assert solution.success
        np.testing.assert_allclose(x, exact - exact.mean(), atol=1e-5)
    assert solve_scattered(A, np.ones(144), backend=backend)[0].status == "inconsistent"
    part = partition(ldu.System(border.T @ border - sp.eye_array(144), np.ones(144), None))
    np.testing.assert_allclose(ldu.solve(part.matrix, part.source, backend=backend).x, 1 / 143)


def an_approximation(backend):
    A, b = poisson_block(16)
    local = A.local.with_coefficients(1.1 * A.local.diag, A.local.upper)
    shifted = DistributedMatrix(local, A.interfaces)
    solver = ldu.Solver(shifted, approximation=A, backend=backend)
    np.testing.assert_allclose(shifted @ solver.solve(b).x, b, atol=1e-5)
    solver.update(A)
    assert solver.solve(b).iterations == ldu.solve(A, b, backend=backend).iterations
    with pytest.raises(ValueError, match="same ranks"):
        ldu.Solver(A, approximation=A.local)


def recycling(backend):
    A, b = poisson_block(16)
    solver = ldu.Solver(A, recycle=2, backend=backend)
    first, again = solver.solve(b), solver.solve(3 * b, rtol=1e-7)
    assert (first.iterations > 5, again.iterations) == (True, 0)
    np.testing.assert_allclose(again.x, 3 * first.x, rtol=1e-6)


def columns_and_transposes(backend):
    A = ldu.gallery.convection_diffusion((14, 14)).matrix
    scattered, M = Scattered(A), A.to_scipy().toarray()
    B = np.random.default_rng(0).uniform(-1, 1, (A.n_cells, 3)) * [1, 0, 1e-90]
    solver = ldu.Solver(scattered.matrix, backend=backend, preconditioner="amg")
    for factor, transpose in (1, False), (1, True), (2, True):
        scattered.matrix.local.diag[:] *= factor
        M = M + (factor - 1) * np.diag(np.diag(M))
        solver.update(scattered.matrix)
        solutions = solver.solve_many(B[scattered.cells], rtol=1e-11, transpose=transpose)
        X = np.transpose([scattered.joined(each.x) for each in solutions])
        np.testing.assert_allclose(X, np.linalg.solve(M.T if transpose else M, B), rtol=1e-6)
    with pytest.raises(ValueError, match="columns"):
        solver.solve_many(B[scattered.cells, : 1 + (RANK == LAST)])


def a_change_on_one_rank_is_seen(backend):
    local, interfaces = chain(10)
    solver, b = ldu.Solver(A := DistributedMatrix(local, interfaces), backend=backend), np.ones(10)
    for array in local.diag, local.upper, interfaces[0].coefficients:
        for _ in range(3):
            solver.update(A)
        array[-1] += 0.25 * (RANK == LAST)
        solver.update(A)
        np.testing.assert_allclose(A @ solver.solve(b).x, b, atol=1e-6)


def ctrl_c_on_a_waiting_rank():
    A, b = poisson_block(12)
    solver = ldu.Solver(A)
    if RANK == LAST:
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
    else:
        time.sleep(0.5)
    with pytest.raises(KeyboardInterrupt):
        solver.solve(b)
    assert solver.solve(b).success
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def rows_of(M, size=1):
    """Consecutive ones. On three ranks, the middle one has none."""
    cuts = [0, 0.4, 0.4, 1] if SIZE == 3 else np.linspace(0, 1, SIZE + 1)
    rows = slice(*(size * int(M.shape[0] // size * each) for each in cuts[RANK : RANK + 2]))
    return rows, DistributedMatrix.from_scipy(sp.csr_array(M)[rows])


def from_scipy():
    A, b, _ = ldu.gallery.convection_diffusion(8)
    rows, own = rows_of(M := sp.csr_array(sp.tril(A.to_scipy(), 20)))  # an unsymmetric pattern
    np.testing.assert_allclose(own @ b[rows], (M @ b)[rows], atol=1e-12)
    x = np.concatenate(COMM.allgather(ldu.solve(own, b[rows], transpose=True).x))
    assert np.linalg.norm(b - M.T @ x) <= 1e-8 * np.linalg.norm(b)
    with pytest.raises(ValueError, match="columns"):
        DistributedMatrix.from_scipy(M[rows][:, : M.shape[1] - (RANK == LAST)])
    with pytest.raises(ValueError, match="non-finite"):
        DistributedMatrix.from_scipy(M[rows] * (np.nan if RANK == LAST else 1))


def solids_and_flows(backend="auto"):
    beam, free = (ldu.gallery.cantilever(5, clamped=each) for each in (True, False))
    for system, size in (beam, 3), (free, 3), (ldu.gallery.stokes((48, 48)), 1):
        A, b, _ = system
        modes = ldu.rigid_body_modes(system.points) if size == 3 else np.empty((len(b), 0))
        rows, own = rows_of(M := A.to_scipy(), size)
        hints = [{"block_size": 3, "near_null": each} for each in (modes, modes[rows])]
        alone = ldu.solve(M, b, **hints[0] if size == 3 else {})
        solver = ldu.Solver(own, backend=backend, **hints[1] if size == 3 else {})
        solver.update(rows_of(2 * M, size)[1])
        solution = solver.solve(2 * b[rows])
        assert solution.preconditioner == alone.preconditioner != "lu"
        assert solution.iterations <= 1.3 * alone.iterations
        np.testing.assert_allclose(solution.x, alone.x[rows], atol=1e-5 * abs(alone.x).max())


def blocks(backend="auto"):
    box, b, _ = ldu.gallery.convection_diffusion((30, 20), peclet=1)
    waves = box.with_coefficients((1 + 0.01j) * box.diag, box.upper, box.lower), 1j * b, None
    for A, b, _ in waves, ldu.gallery.coupled_flow((30, 20)), ldu.gallery.compressible(4):
        x0, M = np.random.default_rng(0).normal(size=len(b)), A.to_scipy()
        part = partition(ldu.System(A, b, x0) if RANK == 0 else None)
        own = part.matrix
        assert own.local.block_size == A.block_size
        assert f"of {A.n_cells} cells" in repr(own)
        product, solver = part.gather(own @ part.x0), ldu.Solver(own, backend=backend)
        x = part.gather(solver.solve(part.source, rtol=1e-11).x)
        local = own.local
        doubled = local.with_coefficients(2 * local.diag, 2 * local.upper, 2 * local.lower)
        interfaces = [each._replace(coefficients=2 * each.coefficients) for each in own.interfaces]
        solver.update(DistributedMatrix(doubled, interfaces))
        y = part.gather(solver.solve(part.source, rtol=1e-11, transpose=True).x)
        if RANK == 0:
            assert np.all(abs(product - M @ x0) <= 1e-13 * (abs(M) @ abs(x0)))
            for residual in b - M @ x, b - 2 * M.T @ y:
                assert np.linalg.norm(residual) <= 1e-8 * np.linalg.norm(b)

    other = own.interfaces[0]
    for local, interface, complaint in [
        (own.local, other._replace(coefficients=np.ones(len(other.cells))), "must have shape"),
        (chain()[0], Interface(other.rank, [], []), "block sizes differ, from 1 to 5"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            DistributedMatrix(*((local, [interface]) if RANK == 0 else (own.local, own.interfaces)))


def main(checks):
    for check in sys.argv[1:]:
        name, *arguments = check.split()
        checks[name](*arguments)
    if COMM.allreduce(1) and RANK == 0:
        print("all passed")


if __name__ == "__main__":
    main(globals())
