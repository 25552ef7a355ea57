"""An engine's survey of the rows, against that of one thread on the host."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..backends import Backend, open_engine
from ..matrix.block_survey import BlockSurvey
from ..matrix.changes import Changes
from ..matrix.ldu import LduMatrix
from ..matrix.snapshot import RowScanner
from ..runtime.team import Team
from ..storage.stored import store
from .checks import Outcome


def survey_check(backend: Backend, A: LduMatrix) -> Iterator[Outcome]:
    engine = open_engine(backend)
    surveyor = partial(store(engine, A).survey, Changes.ALL)
    found = RowScanner(A.topology, engine.team).scan(A, invertible=False, surveyor=surveyor).survey
    expected = RowScanner(A.topology, Team()).scan(A, invertible=False).survey
    assert not isinstance(found, BlockSurvey)
    assert not isinstance(expected, BlockSurvey)
    terms: Any = abs(A.to_scipy()).sum(axis=1)
    yield Outcome("survey: row sums", np.float64, True, found.row_sums, expected.row_sums, terms)
    sizes = [np.nan_to_num(each.summary[:-2]) for each in (found, expected)]
    yield Outcome("survey: sizes", np.float64, True, sizes[0], sizes[1], sizes[1])
    counts = [np.r_[each.flags, each.summary[-2:]].astype(np.uint32) for each in (found, expected)]
    yield Outcome("survey: flags", np.uint32, False, counts[0], counts[1], 1)
