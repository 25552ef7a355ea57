"""Random systems in every guise that can fool a residual, and a judge that solves them exactly.

For a long search: `python tests/solver/hostile.py BACKEND MINUTES [FIRST_SEED]`. Its seeds take
turns among scalar systems, those with blocks or complex values, and saddle points.
"""

import sys
import time
from collections import Counter
from decimal import Decimal, localcontext
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import ldusolve as ldu

EPSILON = np.finfo(float).eps
FAULTS = "wrong", "false failure", "unsolved"


class Trial(NamedTuple):
    A: np.ndarray  # the tame system, with any stiff faces and penalties
    b: np.ndarray
    x0: np.ndarray
    rows: np.ndarray  # powers of two, by which the solver's is scaled
    columns: np.ndarray
    condition: float  # without those faces and penalties
    imbalance: float | None  # if it floats
    options: dict
    traits: str


def draw(seed, on_gpu=False):
    rng, traits = np.random.default_rng(seed), []

    def has(trait, chance):
        traits.extend([trait] * (holds := bool(rng.random() < chance)))
        return holds

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def scales():
        some = rng.random(n) < pick(0.1, 0.5, 1)
        smooth = np.linspace(-1, 1, n)
        return 2.0 ** np.round(
            pick(10, 30, 70) * pick(some * rng.uniform(-1, 1, n), some * 1, smooth)
        )

    mesh = ldu.gallery.poisson((int(rng.integers(2, 8)), int(rng.integers(1, 7)))).matrix
    n, ends = mesh.n_cells, (mesh.owner, mesh.neighbour)
    A = np.zeros((n, n))
    A[ends] = A[ends[::-1]] = -rng.uniform(0.3, 1, mesh.n_faces)
    if has("unsymmetric", 0.35):
        A[ends] *= rng.uniform(1, pick(1.5, 4), mesh.n_faces)
    floats = has("floating", 0.3)
    held = np.zeros(n) if floats else (rng.random(n) < 0.2) + 1.0 * (np.arange(n) == 0)
    A += np.diag(held - A.sum(axis=1))
    if not floats and has("indefinite", 0.15):
        A -= rng.uniform(0.5, 3) * np.eye(n)
    if not floats and has("hollow", 0.12):
        A[np.diag_indices(n)] *= rng.random(n) < 0.7
    singular_values = np.linalg.svd(A, compute_uv=False)
    condition = singular_values[0] / max(singular_values[-1 - floats], 1e-300)

    b, x = rng.standard_normal((2, n))
    b = A @ x if floats else b
    imbalance = pick(0, 0, 1e-13, 1e-5, 1e-3, 1) if floats else None
    b += imbalance or 0
    if has("stiff", 0.3):
        weight, pulls = 10.0 ** rng.integers(4, 12), pick(0, 1)
        pulls = pulls or (floats and "unsymmetric" in traits)  # so that b still balances
        for face in rng.integers(0, mesh.n_faces, min(pick(1, 3, 10), n // 3)):
            pair = [mesh.owner[face], mesh.neighbour[face]]
            A[np.ix_(pair, pair)] += weight * np.array([[1, -1], [-1, 1]])
            b[pair] += pulls * weight * (x[pair] - x[pair[::-1]])
    if not floats and has("penalty", 0.25):
        cells, weight = rng.integers(0, n, pick(1, 3)), 10.0 ** pick(6, 10, 14, 30, 100)
        A[cells, cells] += weight
        b[cells] += weight * pick(0, 1) * x[cells]
    rows, columns = (scales() if has(name, 0.3) else np.ones(n) for name in ("rows", "columns"))
    x0 = rng.standard_normal(n) * (pick(1, 1e-30, 1e6, 1e30) if has("guess", 0.3) else 0)

    options = {"rtol": pick(1e-8, 1e-8, 1e-5, 1e-12, 0), "max_iter": 1000}
    if has("named", 0.35):
        names = ["none", "jacobi", "amg", "ilu", "lu"] + ["dilu"] * (not on_gpu)
        options |= {"method": pick("auto", "bicgstab", "gmres"), "max_iter": 100}
        options["preconditioner"] = pick(*names) if A.diagonal().all() else pick("ilu", "lu")
    return Trial(A, b, x0, rows, columns, condition, imbalance, options, " ".join(traits))


def draw_coupled(seed, on_gpu=False):
    """A drawn system becomes the first field of two or three, or the real part of a complex one.

    The other fields are tame, and the equations may be mixed, out of order and in other units.
    """
    trial, rng = draw(seed, on_gpu), np.random.default_rng([seed, 1])
    n, links, floats = len(trial.b), trial.A != 0, trial.imbalance is not None
    links &= ~np.eye(n, dtype=bool)
    tame = np.diag(links.sum(axis=1) + 1.0) - links
    if not floats and rng.random() < 0.35:
        A = np.kron(trial.A, np.eye(2)) + np.kron(rng.uniform(0, 0.5) * tame, [[0, -1], [1, 0]])
        b, x0 = (np.kron(each, [1, 0.5]) for each in (trial.b, trial.x0))
        rows, columns = np.repeat(trial.rows, 2), np.repeat(trial.columns, 2)
        condition, traits = trial.condition + tame.max(), f"{trial.traits} complex"
        return Trial(A, b, x0, rows, columns, condition, None, trial.options, traits)

    size = int(rng.integers(2, 4))
    first, feeds = np.diag(np.arange(size) == 0), np.tri(size, k=-1).T * rng.uniform(-1, 1, size)
    feeds[0] *= not floats
    A = np.kron(trial.A, first) + np.kron(tame, np.eye(size) - first + 0.3 * feeds)
    b, x0 = rng.standard_normal((2, n, size)) * [[[1]], [[abs(trial.x0).max()]]]
    rows, columns = np.ones((2, n, size))
    b[:, 0], x0[:, 0], rows[:, 0], columns[:, 0] = trial.b, trial.x0, trial.rows, trial.columns
    traits = f"{trial.traits} fields"
    if rng.random() < 0.5:
        rows, columns = (each * 2.0 ** rng.integers(-20, 20, size) for each in (rows, columns))
        traits += " units"
    order = np.arange(n * size).reshape(n, size)
    if not floats and rng.random() < 0.4:
        order, traits = np.roll(order, 1, axis=1), f"{traits} reordered"
    order, options = order.ravel(), trial.options | {"block_size": size}
    if options.get("preconditioner") == "dilu" or (
        on_gpu and rng.random() < 0.1 and "named" in traits
    ):
        options["preconditioner"] = "dilu" if trial.A.diagonal().all() else "lu"
    arrays = A[order], b.ravel()[order], x0.ravel(), rows.ravel()[order], columns.ravel()
    return Trial(*arrays, trial.condition + tame.max(), trial.imbalance, options, traits)


def draw_saddle(seed, on_gpu=False):
    """A drawn system gets constraints. If it floated, it is now held, and they float."""
    trial, rng = draw(seed, on_gpu), np.random.default_rng([seed, 2])
    n, floats, traits = len(trial.b), trial.imbalance is not None, f"{trial.traits} saddle"
    m = max(2 * floats, int(rng.integers(1, n // 2 + 2)))
    D = rng.uniform(-1, 1, (m, n)) * (rng.random((m, n)) < 3 / n) + np.eye(m, n)
    if floats:
        D = np.round(64 * D) / 64
        D[0] -= D.sum(axis=0)
    C = -(10.0 ** rng.integers(-12, 0)) * np.eye(m) * (not floats and rng.random() < 0.3)
    sign, F = rng.choice([1, -1]), trial.A + floats * np.eye(n)
    A = np.block([[sign * C, sign * D], [D.T, F]])
    tame = np.block([[C, D], [D.T, np.clip(F, -10, 10) if trial.condition < 1e5 else 0 * F]])
    sizes = np.linalg.svd(tame, compute_uv=False)
    condition = max(trial.condition, sizes[0] / max(sizes[-1 - floats], 1e-300))
    flow = sign * (D @ rng.standard_normal(n)) + (trial.imbalance or 0)
    x0 = np.r_[rng.standard_normal(m) * abs(trial.x0).max(), trial.x0]
    units = 2.0 ** (rng.integers(-30, 30, 2) * (rng.random() < 0.5))
    rows, columns = np.r_[[units[0]] * m, trial.rows], np.r_[[units[1]] * m, trial.columns]
    options = {name: trial.options[name] for name in ("rtol", "max_iter")}
    if rng.random() < 0.7:
        options, traits = options | {"preconditioner": "schur", "max_iter": 200}, f"{traits} named"
    traits += " columns" * bool(units[1] != 1)
    return Trial(
        A, np.r_[flow, trial.b], x0, rows, columns, condition, trial.imbalance, options, traits
    )


def exact_inverse(A):
    """Gauss-Jordan elimination with 250 digits."""
    work = np.vectorize(Decimal)(np.hstack([A, np.eye(len(A))]))
    for k in range(len(A)):
        pivot = k + np.argmax(abs(work[k:, k]))
        work[[k, pivot]] = work[[pivot, k]]
        work[k] /= work[k, k]
        for row in np.flatnonzero(work[:, k]):
            work[row] -= work[k] * work[row, k] * int(row != k)
    return work[:, len(A) :]


def errors(trial, x):
    """Whether `x` is too far off for a success, and whether it is too near for a failure."""
    A, b, x0, _, columns, condition, imbalance, options, _ = trial
    if imbalance is not None:  # hold the first cell where the solver put it
        A, b = np.vstack([np.eye(1, len(A)), A[1:]]), np.append(x[0], b[1:])
    with localcontext(prec=250):
        inverse = exact_inverse(A)
        exact = (inverse @ np.vectorize(Decimal)(b)).astype(float)
    # What rounding the data could change (Skeel, 1979), and what the tolerance allows.
    rounding = EPSILON * abs(inverse.astype(float)) @ (abs(A) @ abs(exact) + abs(b))
    rounding += EPSILON * condition * (imbalance is not None) * abs(x0).max()
    size = options["rtol"] * max(abs(exact).max(), abs(x0).max())
    allowed, error = 300 * rounding + 1e3 * condition * size, abs(x - exact)
    is_wrong = (error / columns).max() > (allowed / columns).max()
    return is_wrong, np.all(error <= rounding + options["rtol"] * abs(exact).max())


def judge(seed, backend, on_gpu=False, draw=draw):
    """A word for the outcome: a status, or one of `FAULTS`.

    A failure is false if every unknown is within the tolerance, or within the rounding of the data.
    Any other is honest, though "unsolved" where default options owe an answer.
    """
    trial = A, b, x0, rows, columns, condition, imbalance, options, traits = draw(seed, on_gpu)
    if condition > 1e5:
        return "skipped"
    given = sp.csr_array(rows[:, None] * A * columns), rows * b, x0 / columns
    if "complex" in traits:
        given = given[0][::2, ::2] + 1j * given[0][1::2, ::2], *(v.view(complex) for v in given[1:])
    solution = ldu.solve(*given, backend=backend, check=False, **options)
    x, rtol = solution.x.view(float) * columns, options["rtol"]
    assert np.isfinite([*x, *solution.history]).all()
    if solution.status in ("stagnated", "breakdown"):
        assert solution.final_residual <= solution.initial_residual * (1 + 1e-9)
    is_wrong, is_right = errors(trial, x)
    has_run_away = imbalance is not None and abs(x).max() > 1e6 * (1 + abs(x0).max())
    if not solution.success:
        if is_right and not imbalance and not has_run_away:
            return "false failure"
        is_owed = "named" not in traits and rtol >= 1e-8 and imbalance in (None, 0)
        is_owed &= imbalance is None or not ("stiff" in traits or "columns" in traits)
        return "unsolved" if is_owed else str(solution.status)
    if is_wrong:
        return "wrong"
    if has_run_away:
        return "wrong" if "columns" not in traits or imbalance > 1e-13 else "drifted"
    is_visible = (imbalance or 0) > 1e4 * max(rtol, 1e-14) * (1 + abs(x0).max())
    return "wrong" if is_visible and "stiff" not in traits else str(solution.status)


if __name__ == "__main__":
    name, end = sys.argv[1], time.monotonic() + 60 * float(sys.argv[2])
    seed, outcomes = int([*sys.argv, 0][3]), Counter()
    while time.monotonic() < end:
        drawn = (draw, draw_coupled, draw_saddle)[seed % 3]
        try:
            outcome = judge(seed, name, name.startswith("gpu"), drawn)
        except Exception as error:
            outcome = f"raised {error!r:.80}"
        outcomes[outcome] += 1
        if outcome.startswith((*FAULTS, "raised")):
            print(seed, outcome, *drawn(seed, name.startswith("gpu"))[-2:], flush=True)
        seed += 1
    print(dict(outcomes))
