"""Recovers a plate's conductivity from 36 thermometers, by gradient descent through a solve."""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import ldusolve as ldu
from ldusolve.adapters.torch import differentiable

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", default="auto")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--picture", type=Path, default=Path("conductivity.png"))
arguments = parser.parse_args()

n = 32
mesh = ldu.gallery.poisson((n, n)).matrix
owner, neighbour = (torch.tensor(ends, dtype=torch.long) for ends in (mesh.owner, mesh.neighbour))
row, column = np.divmod(np.arange(n * n), n)
x, y = (torch.tensor((index + 0.5) / n) for index in (column, row))
cold_faces = torch.tensor(np.isin(row, [0, n - 1]) * 1.0 + np.isin(column, [0, n - 1]))
sensors = np.flatnonzero((row % 5 == 3) & (column % 5 == 3))
solve = differentiable(mesh, backend=arguments.backend)


def spot(x0: float, y0: float, radius: float) -> torch.Tensor:
    return torch.exp(-((x - x0) ** 2 + (y - y0) ** 2) / radius**2)


heaters = [spot(x0, y0, 0.1) for x0 in (0.2, 0.8) for y0 in (0.2, 0.8)]


def readings(log_k: torch.Tensor) -> torch.Tensor:
    """With each heater in turn, and the rim held at 0."""
    k = log_k.exp()
    faces = 2 / (1 / k[owner] + 1 / k[neighbour])
    diag = (2 * k * cold_faces).index_add(0, owner, faces).index_add(0, neighbour, faces)
    return torch.stack([solve(diag, -faces, None, heat)[sensors] for heat in heaters]).log()


truth = 1.2 * spot(0.35, 0.6, 0.2) - spot(0.68, 0.35, 0.18)
measured, guess = readings(truth), torch.zeros_like(truth, requires_grad=True)
descent = torch.optim.Adam([guess], lr=0.03)
for _ in range(arguments.steps):
    misfit = (readings(guess) - measured).square().sum()
    roughness = (guess[owner] - guess[neighbour]).square().sum()
    (guess.grad,) = torch.autograd.grad(misfit + 1e-3 * roughness, guess)
    descent.step()

found = guess.detach()
figure = Figure(figsize=(9, 4), layout="constrained")
for axes, title, log_k in zip(
    figure.subplots(1, 2), ("True", "Recovered"), (truth, found), strict=True
):
    image = axes.imshow(log_k.numpy().reshape(n, n), "RdBu_r", vmin=-1.2, vmax=1.2, origin="lower")
    axes.plot(column[sensors], row[sensors], "k.")
    axes.set_title(f"{title} conductivity")
figure.colorbar(image, label="log k")
figure.savefig(arguments.picture, dpi=120)
error = (found - truth).square().sum().sqrt() / truth.square().sum().sqrt()
print(f"The error of log k is {error:.1%}. Drew {arguments.picture}")
