"""The lid-driven cavity: incompressible Navier-Stokes by finite volumes, on ldusolve.

The grid is staggered. Each step predicts both velocities implicitly, then projects them onto
zero divergence with a pressure correction. Arrays are indexed [x, y].
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from rich.progress import track

import ldusolve as ldu

Field = NDArray[np.floating]

# Ghia, Ghia and Shin (1982), at Re = 100: u on the vertical centre line, by height.
GHIA = {
    0.9531: 0.68717, 0.8516: 0.23151, 0.7344: 0.00332, 0.6172: -0.13641, 0.5: -0.20581,
    0.4531: -0.21090, 0.2813: -0.15662, 0.1719: -0.10150, 0.1016: -0.06434,
}  # fmt: skip


def faces(along: NDArray[np.generic], across: NDArray[np.generic]) -> Field:
    """One value for each inner face: first those that join [i, j] to [i + 1, j]."""
    return np.concatenate([along.ravel(), across.ravel()])


def laplacian(nx: int, ny: int) -> ldu.LduMatrix:
    """The Laplacian in a closed box. It is singular, and needs no reference cell."""
    cells = np.arange(nx * ny).reshape(nx, ny)
    owner, neighbour = faces(cells[:-1], cells[:, :-1]), faces(cells[1:], cells[:, 1:])
    links = np.bincount(np.append(owner, neighbour).astype(int))
    return ldu.LduMatrix(owner, neighbour, diag=-links, upper=np.ones(len(owner)))


class Momentum:
    """The equation for the velocity along the first axis. Transposed, it serves the other."""

    def __init__(
        self, n: int, viscosity: float, dt: float, lid: float, backend: ldu.Backend
    ) -> None:
        self.h, self.diffusion, self.dt, self.lid = 1 / n, viscosity * n**2, dt, lid
        self.mesh = laplacian(n - 1, n)  # for its faces, which all later matrices share
        self.solver = ldu.Solver(self.mesh, preconditioner="jacobi", backend=backend)

    def predict(self, u: Field, v: Field, p: Field) -> Field:
        along, across = (u[:-1] + u[1:]) / (4 * self.h), (v[:-1] + v[1:]) / (4 * self.h)
        east, west = along[1:] - self.diffusion, -along[:-1] - self.diffusion
        north, south = across[:, 1:] - self.diffusion, -across[:, :-1] - self.diffusion
        diag = 1 / self.dt - (east + west + north + south)
        source = u[1:-1] / self.dt - np.diff(p, axis=0) / self.h
        diag[:, [0, -1]] += self.diffusion  # the walls are half a cell away
        source[:, -1] += 2 * self.diffusion * self.lid

        upper, lower = faces(east[:-1], north[:, :-1]), faces(west[1:], south[:, 1:])
        self.solver.update(self.mesh.with_coefficients(diag.ravel(), upper, lower))
        solution = self.solver.solve(source.ravel(), x0=u[1:-1].ravel(), rtol=1e-3)
        return np.pad(solution.x.reshape(diag.shape), [(1, 1), (0, 0)])


def simulate(n: int, reynolds: float, steps: int, backend: ldu.Backend) -> tuple[Field, Field]:
    h, dt = 1 / n, 0.05
    u: Field = np.zeros((n + 1, n))
    v: Field = np.zeros((n, n + 1))
    p: Field = np.zeros((n, n))
    x_momentum, y_momentum = (Momentum(n, 1 / reynolds, dt, lid, backend) for lid in (1, 0))
    with ldu.Solver(laplacian(n, n), backend=backend) as pressure:
        for _ in track(range(steps), "Stepping"):
            u, v = x_momentum.predict(u, v, p), y_momentum.predict(v.T, u.T, p.T).T
            divergence = (np.diff(u, axis=0) + np.diff(v, axis=1)) / h
            solution = pressure.solve(divergence.ravel() * h**2 / dt, rtol=1e-4, atol=1e-12)
            correction = solution.x.reshape(n, n)
            u[1:-1] -= dt * np.diff(correction, axis=0) / h
            v[:, 1:-1] -= dt * np.diff(correction, axis=1) / h
            p += correction - divergence / reynolds
    return (u[:-1] + u[1:]) / 2, (v[:, :-1] + v[:, 1:]) / 2


def draw(u: Field, v: Field, reynolds: float, picture: str) -> None:
    n = len(u)
    centres, line = (np.arange(n) + 0.5) / n, (u[(n - 1) // 2] + u[n // 2]) / 2
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    flow, profile = figure.subplots(1, 2)
    flow.streamplot(centres, centres, u.T, v.T, color=np.hypot(u, v).T, density=1.4)
    flow.set(aspect="equal", title=f"Re = {reynolds:g}", xlabel="x", ylabel="y")
    profile.plot(line, centres, label="ldusolve")
    if reynolds == 100:
        profile.plot(list(GHIA.values()), list(GHIA), "o", label="Ghia, Ghia and Shin (1982)")
        deviation = max(abs(np.interp(y, centres, line) - value) for y, value in GHIA.items())
        print(f"Largest deviation from Ghia, Ghia and Shin: {deviation:.4f}")
    profile.set(xlabel="u on the centre line", ylabel="y")
    profile.legend()
    figure.savefig(picture, dpi=130)
    print(f"Wrote {picture}")


def main() -> None:
    parser = argparse.ArgumentParser(description="The lid-driven cavity, on ldusolve.")
    parser.add_argument("--cells", type=int, default=64, help="along each side")
    parser.add_argument("--reynolds", type=float, default=100)
    parser.add_argument("--steps", type=int, default=400, help="of 0.05 each")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--picture", default="cavity.png")
    options = parser.parse_args()
    backend = ldu.get_backend(options.backend)
    u, v = simulate(options.cells, options.reynolds, options.steps, backend)
    draw(u, v, options.reynolds, options.picture)


if __name__ == "__main__":
    main()
