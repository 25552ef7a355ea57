"""Solids, other finite elements and saddle points: each backend's step, and a race with peers.

A size `m` gives about 4m³ unknowns. The race needs scikit-fem, and takes the peers that are there.
"""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse

import ldusolve as ldu
from ldusolve.runtime.inputs import Floats

from .petsc import Solve, first_solves, ours, petsc
from .table import Table
from .timing import METHOD, Run, steps

_HYPRE = "-pc_type hypre" + "".join(
    f" -pc_hypre_boomeramg_{each}"
    for each in ("coarsen_type HMIS", "interp_type ext+i", "P_max 4", "strong_threshold 0.5")
)
_SPLIT = (
    "-ksp_type fgmres -ksp_gmres_restart 100 -pc_type fieldsplit -pc_fieldsplit_type schur"
    " -pc_fieldsplit_schur_fact_type upper -pc_fieldsplit_schur_precondition selfp"
    " -fieldsplit_0_ksp_type preonly -fieldsplit_1_ksp_type preonly"
)
_FIRST = f"Set-up and solve to a relative residual of 1e-8, from CSR and on one thread. {METHOD}"
_STEP = f"An update with every coefficient changed, and a solve to 1e-8. {METHOD}"


def elements(run: Run) -> Iterator[Table]:
    table = Table("Steps of a solid", f"With its rigid-body modes. {_STEP}")
    for m in run.sizes:
        beam = ldu.gallery.cantilever(length := round(m / 1.5))
        table.rows += steps(
            f"cantilever({length})", *beam[:2], run, near_null=ldu.rigid_body_modes(beam.points)
        )
    yield table
    table = Table("Finite elements against peers", f"All get a solid's modes. {_FIRST}")
    for m in run.peer_sizes if find_spec("skfem") else ():
        for name, M, b, modes in _definite(m):
            size = 1 if modes is None else 3
            solves: dict[str, Solve] = {"ldusolve": partial(ours, M, b, near_null=modes)}
            if find_spec("petsc4py"):
                solves["GAMG"] = partial(petsc, "-ksp_type cg -pc_type gamg", M, b, size, modes)
                solves["hypre"] = partial(petsc, f"-ksp_type cg {_HYPRE}", M, b, size)
            if find_spec("pyamg"):
                solves["PyAMG"] = partial(_pyamg, M, b, modes)
            table.rows += first_solves(name, M, b, solves, run.rounds)
    if table.rows:
        yield table


def saddle_points(run: Run) -> Iterator[Table]:
    table = Table("Steps of a Stokes flow", _STEP)
    for m in run.sizes:
        table.rows += steps(f"stokes({m})", *ldu.gallery.stokes(m)[:2], run)
    yield table
    table = Table(
        "Saddle points against PETSc",
        f"We get no hint. PETSc gets the fields, with hypre on the one that needs it. {_FIRST}",
    )
    for m in run.peer_sizes if find_spec("skfem") and find_spec("petsc4py") else ():
        for name, F, D, force, flow in _mixed(m):
            M, b = sparse.block_array([[F, D.T], [D, None]], format="csr"), np.append(force, flow)
            hard, easy = (1, 0) if "Darcy" in name else (0, 1)
            options = f" {_HYPRE}".replace(" -", f" -fieldsplit_{hard}_")
            options = f"{_SPLIT}{options} -fieldsplit_{easy}_pc_type jacobi"
            solves: dict[str, Solve] = {
                "ldusolve": partial(ours, M, b),
                "field split": partial(
                    petsc, options, M, b, constraints=np.arange(len(b)) >= len(force)
                ),
            }
            table.rows += first_solves(name, M, b, solves, run.rounds)
    if table.rows:
        yield table


def _box(kind: Any, *cells: int) -> Any:
    return kind.init_tensor(*(np.arange(count + 1) / cells[-1] for count in cells))


def _definite(m: int) -> Iterator[tuple[str, Any, Floats, Floats | None]]:
    import skfem
    from skfem.models import laplace, unit_load

    for ratio in 0.3, 0.45:
        beam = ldu.gallery.cantilever(round(m / 1.5), poisson_ratio=ratio)
        yield (
            f"bricks, ν = {ratio}",
            beam.matrix.to_scipy(),
            beam.source,
            ldu.rigid_body_modes(beam.points),
        )

    def slanted(u: Any, v: Any, _: object) -> Any:
        along, across = np.array([[3**0.5, 1], [-1, 3**0.5]]) / 2
        tensor = np.outer(along, along) + 1e-3 * np.outer(across, across)
        return np.einsum("i...,ij,j...", u.grad, tensor, v.grad)

    for name, kind, element, form, n in (
        ("quadratic triangles", skfem.MeshTri, skfem.ElementTriP2(), laplace, round(m**1.5)),
        (
            "slanted anisotropy",
            skfem.MeshQuad,
            skfem.ElementQuad1(),
            skfem.BilinearForm(slanted),
            round(2 * m**1.5),
        ),
    ):
        basis = skfem.Basis(_box(kind, n, n), element)
        M, b = skfem.condense(
            form.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs(), expand=False
        )
        yield name, M, b, None


def _mixed(m: int) -> Iterator[tuple[str, Any, Any, Floats, Floats]]:
    """Each has a name, the blocks `F` and `D`, and the sources of both fields."""
    import skfem
    from skfem.helpers import div, dot
    from skfem.models import unit_load
    from skfem.models.poisson import vector_laplace

    divergence = skfem.BilinearForm(lambda u, q, _: -div(u) * q)
    flat, deep = round(m**1.5 / 2.1), round(m / 2.4)
    for name, mesh, velocity, pressure in (
        (
            "Stokes in 2D",
            _box(skfem.MeshTri, 2 * flat, flat),
            skfem.ElementTriP2(),
            skfem.ElementTriP1(),
        ),
        (
            "Stokes in 3D",
            _box(skfem.MeshTet, 2 * deep, deep, deep),
            skfem.ElementTetP2(),
            skfem.ElementTetP1(),
        ),
    ):
        u = skfem.Basis(mesh, skfem.ElementVector(velocity), intorder=2)
        walls = mesh.facets_satisfying(lambda x: x[0] < 2, boundaries_only=True)
        free, p = u.complement_dofs(u.get_dofs(walls)), u.with_element(pressure)
        force = skfem.LinearForm(lambda v, w: w.x[1] * v[0]).assemble(u)
        F, D = vector_laplace.assemble(u)[free][:, free], divergence.assemble(u, p)[:, free]
        F.eliminate_zeros()
        yield name, F, D, force[free], np.zeros(p.N)
    u = skfem.Basis(_box(skfem.MeshTet, *[round(m / 1.7)] * 3), skfem.ElementTetRT0(), intorder=2)
    p, drag = (
        u.with_element(skfem.ElementTetP0()),
        skfem.BilinearForm(lambda u, v, w: np.exp(2 * np.sin(9 * w.x[0] * w.x[1])) * dot(u, v)),
    )
    yield (
        "Darcy in 3D",
        drag.assemble(u),
        divergence.assemble(u, p),
        np.zeros(u.N),
        unit_load.assemble(p),
    )


def _pyamg(M: Any, b: Floats, modes: Floats | None) -> tuple[int, Floats]:
    import pyamg

    A, residuals = sparse.csr_matrix(M), list[float]()
    A.indices, A.indptr = A.indices.astype(np.int32), A.indptr.astype(np.int32)
    levels = (
        pyamg.smoothed_aggregation_solver(A, strength="evolution", smooth="energy")
        if modes is None else pyamg.smoothed_aggregation_solver(A.tobsr((3, 3)), B=modes)
    )  # fmt: skip
    x = levels.solve(b, tol=1e-8, accel="cg", maxiter=500, residuals=residuals)
    return len(residuals) - 1, x
