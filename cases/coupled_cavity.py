"""The steady lid-driven cavity, with velocity and pressure solved together, on ldusolve.

Each cell holds u, v and p at its centre, so the matrix has 3×3 blocks. A step freezes the faces'
mass fluxes, and solves for all three at once (Darwish, Sraj and Moukalled, 2009). The pressure
of a closed flow floats, and keeps the mean of its guess.
"""

import argparse

import numpy as np
from lid_driven_cavity import Field, draw, faces, laplacian

import ldusolve as ldu

VELOCITY, PRESSURE = np.diag([1.0, 1, 0]), np.diag([0.0, 0, 1])


class Cavity:
    def __init__(self, n: int, reynolds: float) -> None:
        self.n, self.h, self.viscosity = n, 1 / n, 1 / reynolds
        mesh = laplacian(n, n)
        self.owner, self.neighbour = mesh.owner, mesh.neighbour
        axes = faces(np.zeros((n - 1, n)), np.ones((n, n - 1))).astype(int)
        self.areas = self.h * np.eye(2)[axes]  # as vectors, from owner to neighbour
        self.mobility = self.h**2 / (4 * self.viscosity)  # a cell's volume over its diagonal

        # The walls are half a cell away. They drag on a cell, and push back with its own pressure.
        self.walls = np.multiply.outer(2 * self.viscosity * (4 + mesh.diag), VELOCITY)
        self.walls[:, :2, 2] = -self.outflow(self.areas)
        self.lid = np.zeros((n * n, 3))
        self.lid[n - 1 :: n, 0] = 2 * self.viscosity

    def outflow(self, fluxes: Field) -> Field:
        """For each cell, the sum of what leaves through its inner faces."""
        total = np.zeros((self.n**2, *fluxes.shape[1:]))
        np.add.at(total, self.owner, fluxes)
        np.subtract.at(total, self.neighbour, fluxes)
        return total

    def across(self, vectors: Field) -> Field:
        """For each face, the flux of the mean of its two cells' vectors."""
        means = (vectors[self.owner] + vectors[self.neighbour]) / 2
        return np.asarray((self.areas * means).sum(axis=1))

    def assemble(self, state: Field) -> tuple[ldu.LduMatrix, Field]:
        # Rhie and Chow's flux damps a wiggle in p: the part of its jump that its gradient lacks.
        p = state[:, 2]
        gradient = np.stack(np.gradient(p.reshape(self.n, self.n), self.h), axis=-1)
        smooth = self.mobility * self.across(gradient.reshape(-1, 2))
        jump = self.mobility * (p[self.neighbour] - p[self.owner])
        mass = self.across(state[:, :2]) + smooth - jump

        # A face's fluxes are linear in the mean of its two cells, and in their difference.
        by_mean = np.multiply.outer(mass, VELOCITY)
        by_mean[:, :2, 2] = by_mean[:, 2, :2] = self.areas
        by_difference = self.viscosity * VELOCITY + self.mobility * PRESSURE
        by_owner, by_neighbour = by_mean / 2 + by_difference, by_mean / 2 - by_difference

        diag, source = self.walls.copy(), self.lid.copy()
        np.add.at(diag, self.owner, by_owner)
        np.subtract.at(diag, self.neighbour, by_neighbour)
        source[:, 2] = -self.outflow(smooth)
        A = ldu.LduMatrix(self.owner, self.neighbour, diag, by_neighbour, -by_owner)
        return A, source.ravel()


def simulate(n: int, reynolds: float, steps: int, backend: ldu.Backend) -> tuple[Field, Field]:
    cavity = Cavity(n, reynolds)
    state: Field = np.zeros((n * n, 3))
    A, source = cavity.assemble(state)
    with ldu.Solver(A, backend=backend) as solver:
        for step in range(1, steps + 1):
            solution = solver.solve(source, x0=state.ravel(), rtol=1e-3)
            state, before = solution.x.reshape(-1, 3), state
            change = abs(state - before)[:, :2].max()
            print(f"Step {step}: the velocity changed by {change:.1e}")
            if change < 1e-4:
                break
            A, source = cavity.assemble(state)
            solver.update(A)
    return state[:, 0].reshape(n, n), state[:, 1].reshape(n, n)


def main() -> None:
    parser = argparse.ArgumentParser(description="The steady cavity in coupled steps.")
    parser.add_argument("--cells", type=int, default=64, help="along each side")
    parser.add_argument("--reynolds", type=float, default=100)
    parser.add_argument("--steps", type=int, default=50, help="at most")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--picture", default="coupled_cavity.png")
    options = parser.parse_args()
    backend = ldu.get_backend(options.backend)
    u, v = simulate(options.cells, options.reynolds, options.steps, backend)
    draw(u, v, options.reynolds, options.picture)


if __name__ == "__main__":
    main()
