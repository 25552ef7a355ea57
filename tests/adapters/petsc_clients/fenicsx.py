"""Four FEniCSx programs. Each runs with ldusolve and with MUMPS, and they must agree.

With `--race SIZE`, the first two are timed against GAMG and hypre instead, at about SIZE unknowns.
"""

import sys
import time

import ufl
from basix.ufl import element, mixed_element
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem, NonlinearProblem
from mpi4py import MPI
from petsc4py import PETSc

import ldusolve as ldu

COMM = MPI.COMM_WORLD
OURS = {"ksp_type": "python", "ksp_python_type": "ldusolve.adapters.petsc.KSP", "ksp_rtol": 1e-10}
MUMPS = {"ksp_type": "preonly", "pc_type": "lu", "pc_factor_mat_solver_type": "mumps"}


def held(space, where):
    domain, own = space.mesh, space.collapse()[0] if len(space.component()) else space
    facets = mesh.locate_entities_boundary(domain, domain.topology.dim - 1, where)
    spaces = space if own is space else (space, own)
    dofs = fem.locate_dofs_topological(spaces, domain.topology.dim - 1, facets)
    return fem.dirichletbc(fem.Function(own), dofs, *([] if own is space else [space]))


def linear(a, L, bcs, options):
    return LinearProblem(a, L, bcs=bcs, petsc_options=options, petsc_options_prefix="linear_")


def poisson(options, size=10_000):
    domain = mesh.create_unit_cube(COMM, *[round(size ** (1 / 3)) - 1] * 3)
    V, x = fem.functionspace(domain, ("Lagrange", 1)), ufl.SpatialCoordinate(domain)
    u, v = ufl.TrialFunction(V), ufl.TestFunction(V)
    a, L = (1 + x[0]) * ufl.dot(ufl.grad(u), ufl.grad(v)) * ufl.dx, x[1] * v * ufl.dx
    return linear(a, L, [held(V, lambda x: x[0] < 1e-9)], options)


def elasticity(options, size=6000):
    n = round((size / 12) ** (1 / 3)) - 1
    domain = mesh.create_box(COMM, [[0, 0, 0], [4, 1, 1]], [4 * n, n, n], mesh.CellType.hexahedron)
    V = fem.functionspace(domain, ("Lagrange", 1, (3,)))
    u, v = ufl.TrialFunction(V), ufl.TestFunction(V)
    stress = 1.6e11 * ufl.sym(ufl.grad(u)) + 1.2e11 * ufl.div(u) * ufl.Identity(3)
    a, L = ufl.inner(stress, ufl.grad(v)) * ufl.dx, -7.7e4 * v[2] * ufl.dx
    problem = linear(a, L, [held(V, lambda x: x[0] < 1e-9)], options)
    points, vectors = V.tabulate_dof_coordinates()[: V.dofmap.index_map.size_local], []
    for mode in ldu.rigid_body_modes(points).T:
        (vector := problem.A.createVecLeft()).array[:] = mode
        for other in vectors:
            vector.axpy(-vector.dot(other), other)
        vector.normalize()
        vectors.append(vector)
    problem.A.setNearNullSpace(PETSc.NullSpace().create(vectors=vectors))
    return problem


def stokes(options):
    domain = mesh.create_unit_square(COMM, 32, 32)
    parts = element("P", "triangle", 2, shape=(2,)), element("P", "triangle", 1)
    W, x = fem.functionspace(domain, mixed_element(parts)), ufl.SpatialCoordinate(domain)
    (u, p), (v, q) = ufl.TrialFunctions(W), ufl.TestFunctions(W)
    a = (ufl.inner(ufl.grad(u), ufl.grad(v)) - p * ufl.div(v) - q * ufl.div(u)) * ufl.dx
    walls = held(W.sub(0), lambda x: (x[0] < 1e-9) | (abs(x[1] - 0.5) > 0.5 - 1e-9))
    return linear(a, x[1] * v[0] * ufl.dx, [walls], options)


def newton(options):
    V = fem.functionspace(mesh.create_unit_square(COMM, 60, 60), ("Lagrange", 2))
    u, v = fem.Function(V), ufl.TestFunction(V)
    F = ((1 + u**2) * ufl.dot(ufl.grad(u), ufl.grad(v)) - 5 * v) * ufl.dx
    options = options | {"snes_rtol": 1e-10, "snes_error_if_not_converged": True}
    bcs = [held(V, lambda x: x[0] < 1e-9)]
    return NonlinearProblem(F, u, bcs=bcs, petsc_options=options, petsc_options_prefix="newton_")


def compare():
    for make in poisson, elasticity, stokes, newton:
        problems = [make(options) for options in (OURS, MUMPS)]
        ours, exact = (each.solve().x.array for each in problems)
        error, size = (COMM.allreduce(abs(each).max(), MPI.MAX) for each in (ours - exact, exact))
        ksp = problems[0].solver.ksp if make is newton else problems[0].solver
        assert (error <= 1e-7 * size, ksp.reason > 0, 1 < ksp.its <= 64) == (True,) * 3, (
            make,
            error,
            ksp.its,
        )
    PETSc.Sys.Print("all passed")


def race(size):
    peers = {
        name: {"ksp_type": "cg", "pc_type": name, "ksp_norm_type": "unpreconditioned"}
        for name in ("gamg", "hypre")
    }
    for name, value in (
        ("coarsen_type", "HMIS"),
        ("interp_type", "ext+i"),
        ("P_max", 4),
        ("strong_threshold", 0.5),
    ):
        peers["hypre"][f"pc_hypre_boomeramg_{name}"] = value
    for make in poisson, elasticity:
        (problem := make(OURS, size)).solve()
        for name, options in ({"ldusolve": OURS} | peers).items():
            (ksp := PETSc.KSP().create()).setOptionsPrefix(f"{name}_")
            for key, value in (options | {"ksp_rtol": 1e-8, "ksp_max_it": 200}).items():
                PETSc.Options(f"{name}_")[key] = value
            ksp.setOperators(problem.A)
            ksp.setFromOptions()
            start = COMM.allreduce(time.perf_counter(), MPI.MAX)
            ksp.solve(problem.b, problem.x)
            seconds = COMM.allreduce(time.perf_counter(), MPI.MAX) - start
            PETSc.Sys.Print(
                make.__name__, problem.b.size, name, f"{seconds:.2f} s", ksp.its, ksp.reason
            )
            ksp.destroy()


race(int(sys.argv[2])) if sys.argv[1:] else compare()
