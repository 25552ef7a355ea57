"""Checks of ranks that share a GPU. test_mpi.py starts them, by name, under mpiexec."""

import errno
import os
import warnings

import numpy as np
import on_ranks
import pytest
from on_ranks import COMM, LAST, RANK, SIZE, cards, chain, main, solve_scattered

import ldusolve as ldu
from benchmarks.rank_jobs import poisson_block
from ldusolve.backends.gpu import adapters
from ldusolve.backends.gpu.engine import GpuEngine
from ldusolve.mpi import DistributedMatrix


def only_the_leader_opens_the_card():
    A, b = poisson_block(8)
    solver = ldu.Solver(A, backend="gpu")
    assert solver.solve(b).backend == "gpu"
    assert adapters._open.cache_info().currsize == (RANK == 0)
    assert f"for {SIZE} ranks" in repr(solver)
    if RANK == LAST:  # neither is collective
        solver.close()
        ldu.get_backend("gpu")


def grouped(numbers):
    with cards([int(digit) for digit in numbers]):
        answers()
        bad_values_are_named_by_their_rank()
        callbacks()
        a_lost_device()
        on_ranks.floating_regions("gpu")
        on_ranks.recycling("gpu")
        on_ranks.columns_and_transposes("gpu")
        on_ranks.the_ladder("gpu")
        on_ranks.blocks("gpu")
        on_ranks.solids_and_flows("gpu")
        on_ranks.a_change_on_one_rank_is_seen("gpu")


def answers():
    for A, b, _ in ldu.gallery.poisson(9), ldu.gallery.convection_diffusion((20, 20)):
        options = {"backend": "gpu", "preconditioner": "amg", "rtol": 1e-11, "norm": "openfoam"}
        (solution, x), (_, again) = (solve_scattered(A, b, 1 + b, **options) for _ in range(2))
        alone = ldu.solve(A, b, 1 + b, norm="openfoam", rtol=1e-11)
        assert solution.initial_residual == pytest.approx(alone.initial_residual, rel=1e-12)
        np.testing.assert_allclose(x, alone.x, rtol=1e-7)
        assert np.array_equal(x, again)

    A, b, _ = ldu.gallery.poisson(4)  # on one rank, and then another mesh on all
    own = (A, b) if RANK == LAST else (ldu.LduMatrix([], [], [], []), [])
    solver = ldu.Solver(DistributedMatrix(own[0], []), backend="gpu")
    np.testing.assert_allclose(own[0] @ solver.solve(own[1]).x, own[1], atol=1e-7)
    solver.update(line := DistributedMatrix(*chain(5)))
    np.testing.assert_allclose(line @ solver.solve(np.ones(5)).x, 1, atol=1e-7)


def bad_values_are_named_by_their_rank():
    (local, interfaces), b = chain(10), np.ones(10)
    solver = ldu.Solver(
        A := DistributedMatrix(local, interfaces),
        backend="gpu",
        method="cg",
        preconditioner="jacobi",
    )
    before, is_bad = solver.solve(b).x, (np.arange(10) == 7) & (RANK == LAST)

    def update(diag, lower=None):
        bad = local.with_coefficients(diag, local.upper, lower)
        solver.update(DistributedMatrix(bad, interfaces))

    for call, complaint in [
        (lambda: solver.solve(np.where(is_bad, np.nan, b)), rf"rank {LAST}: non-finite b\[7\]"),
        (lambda: solver.solve(b, np.where(is_bad, np.inf, b)), rf"{LAST}: non-finite x0\[7\]"),
        (lambda: update(np.where(is_bad, 0, local.diag)), f"rank {LAST}: zero diagonal in row 7"),
        (lambda: update(local.diag, local.upper + is_bad[:9] / 2), f"in row 7 on rank {LAST},"),
        (lambda: ldu.Solver(A, backend="gpu", preconditioner="dic"), "^preconditioner 'dic'"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            call()
        assert np.array_equal(solver.solve(b).x, before)


def callbacks():
    A, b = poisson_block(6)
    solver, heard = ldu.Solver(A, backend="gpu"), []
    solution = solver.solve(b, callback=(lambda *news: heard.append(news)) if RANK else None)
    assert [i for i, _ in heard] == list(range(1, solution.iterations + 1)) * (RANK > 0)
    for failing in 0, LAST:
        with pytest.raises(ZeroDivisionError):
            solver.solve(b, callback=(lambda i, _: 1 / (i - 2)) if failing == RANK else None)
    assert np.array_equal(solver.solve(b).x, solution.x)


def a_lost_device():
    def lost(*_):
        raise ldu.BackendError("the card was lost")

    A, b = poisson_block(6)
    solver = ldu.Solver(A, backend="gpu")
    last_leader = COMM.allreduce(RANK * hasattr(solver._workspace, "workspace"), max)
    with pytest.MonkeyPatch.context() as patch:
        if last_leader == RANK:
            patch.setattr(GpuEngine, "run", lost)
        for call in lambda: solver.solve(b, callback=max), lambda: ldu.Solver(A, backend="gpu"):
            with pytest.raises(ldu.BackendError, match="the card was lost"):
                call()
    assert solver.solve(b).success


def too_little_shared_memory():
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    A, b = poisson_block(6)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        patch.setattr(os, "posix_fallocate", full)
        solver = ldu.Solver(A, backend="gpu")
    assert ["--shm-size" in str(each.message) for each in heard] == [True] * (RANK == 0)
    assert f"on each of {SIZE} ranks" in repr(solver)
    np.testing.assert_allclose(A @ solver.solve(b).x, b, atol=1e-6)


if __name__ == "__main__":
    main(globals())
