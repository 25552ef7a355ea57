"""Chooses each cell's rank.

METIS divides multigrid's aggregates, not the cells. That is quicker, and no cut then parts
strongly coupled cells, so the ranks find much the same aggregates as one process does.
"""

import numpy as np

from ..backends import get_backend, open_engine
from ..matrix.ldu import LduMatrix, real_form
from ..matrix.snapshot import RowScanner
from ..multigrid.aggregation import aggregate
from ..multigrid.graph import Graph, stand_in, symmetric_part
from ..program.engine import Engine
from ..runtime.errors import BackendError
from ..runtime.inputs import NOWHERE, Indices
from ..runtime.team import Team

_FEWEST = 8  # vertices for each part, below which METIS complains
_STRONGEST = 100  # what it costs to cut a face that is all of its rows, beside 1 for any
_PLENTY = 4000  # vertices for each part, which may be coarsened and still balance well


def homes_of(A: LduMatrix, n_parts: int) -> Indices:
    """It also refuses a bad matrix, while its rows still have the user's numbers."""
    held = real_form(A)
    snapshot = RowScanner(held.topology, Team()).scan(held)
    if held.topology is not A.topology:  # a block is too large, so its largest entry stands for it
        diag, upper, lower = (abs(each).max(axis=(1, 2)) for each in (A.diag, A.upper, A.lower))
        return homes_of(A.with_coefficients(diag, -upper, -lower), n_parts)
    n_parts = min(n_parts, A.n_cells // _FEWEST)
    if n_parts < 2:
        return np.zeros(A.n_cells, np.uint32)
    try:
        import pymetis
    except ImportError:
        raise BackendError("partitioning needs pymetis: install ldusolve's extra 'mpi'") from None

    from scipy.sparse import csr_array

    engine, (pattern, sides, _, _) = open_engine(get_backend("serial")), A.topology.rows
    faces = (
        stand_in(snapshot)
        if snapshot.fields
        else snapshot.scale * np.concatenate(snapshot.coefficients)
    )
    fine = symmetric_part(pattern, sides, faces, A.n_faces, A.topology.halo, engine)
    vertices, count = _coarsen(fine, _PLENTY * n_parts, engine)
    ends = np.repeat(vertices, fine.lengths), vertices[pattern.columns]
    crosses = ends[0] != ends[1]
    costs = np.ones(pattern.n_entries)
    if snapshot.fields:  # a sweep suffers most where a border cuts the strongest faces
        masses = np.sqrt(
            np.repeat(faces[: A.n_cells], fine.lengths).astype(float) * faces[pattern.columns]
        )
        costs += np.round(_STRONGEST * np.minimum(abs(fine.strengths) / masses, 1))
    coarse = csr_array((costs[crosses], (ends[0][crosses], ends[1][crosses])), (count, count))
    offsets, columns, cells, links = (
        array.astype(pymetis.zero_copy_dtype())
        for array in (coarse.indptr, coarse.indices, np.bincount(vertices), coarse.data)
    )
    adjacency = pymetis.CSRAdjacency(offsets, columns)
    parts = pymetis.part_graph(n_parts, adjacency, vweights=cells, eweights=links).vertex_part
    return np.asarray(parts).astype(np.uint32)[vertices]


def _coarsen(graph: Graph, enough: int, engine: Engine) -> tuple[Indices, int]:
    """Each cell's aggregate on some level, and their number. Here every cell gets one."""
    vertices, count = np.arange(graph.n_cells, dtype=np.uint32), graph.n_cells
    while count > enough:
        (parents, _), graph = aggregate(graph, 0, engine, symmetric=True)
        left_out = np.flatnonzero(parents == NOWHERE)
        parents[left_out] = graph.n_cells + np.arange(len(left_out))
        vertices, count, before = parents[vertices], graph.n_cells + len(left_out), count
        if len(left_out) or 2 * count > before:
            break
    return vertices, count
