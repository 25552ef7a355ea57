"""The wall distance around a cylinder in a channel, and face weights that lead away from walls."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import ldusolve as ldu
from ldusolve.graph import distance, edge_softmax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", default="auto")
parser.add_argument("--picture", type=Path, default=Path("wall_distance.png"))
arguments = parser.parse_args()

nx, ny = 60, 24
mesh = ldu.gallery.poisson((nx, ny)).matrix
y, x = np.divmod(np.arange(mesh.n_cells), nx)
is_wall = (y == 0) | (y == ny - 1) | (np.hypot(x - 16, y - 11.5) < 4)

# A path runs from centre to centre, so on this grid it measures |dx| + |dy|.
lengths = np.hypot(x[mesh.neighbour] - x[mesh.owner], y[mesh.neighbour] - y[mesh.owner])
to_wall = distance(mesh.topology, lengths, np.flatnonzero(is_wall), backend=arguments.backend)

# Each face is two edges. One that gains distance has a low energy, and one that loses is cut.
source, target = np.r_[mesh.owner, mesh.neighbour], np.r_[mesh.neighbour, mesh.owner]
energy = to_wall[source] - to_wall[target]
weights = edge_softmax(source, energy, mesh.n_cells, 3.0, 0.0, backend=arguments.backend)
u, v = (np.bincount(source, weights * (axis[target] - axis[source])) for axis in (x, y))

figure = Figure(figsize=(10, 4), layout="constrained")
axes = figure.subplots()
image = axes.imshow(np.where(is_wall, np.nan, to_wall).reshape(ny, nx), origin="lower")
axes.quiver(*(each[~is_wall] for each in (x, y, u, v)), color="white", pivot="middle", scale=80)
axes.set_title("Wall distance, and each cell's faces averaged with their softmax weights")
figure.colorbar(image, label="cells to the nearest wall")
figure.savefig(arguments.picture, dpi=120)
print(f"The farthest cell is {to_wall.max():g} from a wall. Drew {arguments.picture}")
