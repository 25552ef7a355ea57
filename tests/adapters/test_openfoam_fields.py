"""Comparing the fields of two runs, in the forms that OpenFOAM writes them."""

import math

import pytest

from ldusolve.adapters.openfoam.fields import largest_difference, read_fields

RAMP = "nonuniform List<scalar> 3(0 1 4)"
VECTORS = "nonuniform List<vector>\n2\n(\n(0 0 0)\n(1 0 4)\n)\n"


def written(folder, *ranks):
    for rank, values in enumerate(ranks):
        (folder / str(rank)).mkdir(parents=True)
        (folder / str(rank) / "f").write_text(f"internalField   {values};\nboundaryField {{}}")
    return read_fields(sorted(folder.iterdir()))


@pytest.mark.parametrize(
    ("expected", "found", "difference"),
    [
        ([RAMP], ["nonuniform List<scalar> 3(0 2 4)"], 0.25),
        ([RAMP], ["uniform 1"], 0.75),
        ([RAMP, "uniform 1"], [RAMP, "nonuniform List<scalar> 2(1 3)"], 0.5),
        ([RAMP, "nonuniform List<scalar> 0()"], [RAMP, "nonuniform List<scalar> 0()"], 0),
        ([VECTORS], ["uniform (0 0 2)"], 0.5),
        ([RAMP], ["nonuniform List<scalar> 2(0 4)"], math.inf),
        ([RAMP], ["nonuniform List<scalar> 3(0 nan 4)"], math.inf),
    ],
)
def test_largest_difference(tmp_path, expected, found, difference):
    fields = written(tmp_path / "expected", *expected), written(tmp_path / "found", *found)
    assert largest_difference(*fields) == (difference, "f")
