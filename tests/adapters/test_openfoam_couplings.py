"""One tutorial for each kind of coupled patch, in serial and on two ranks."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.agreement import LIMIT, compare, prepared
from ldusolve.adapters.openfoam.case import CONTROL

PIMPLE = "incompressible/pimpleFoam"
TUTORIALS = {
    "cyclicAMI": f"{PIMPLE}/laminar/mixerVesselAMI2D/mixerVesselAMI2D",
    "cyclicPeriodicAMI": f"{PIMPLE}/RAS/oscillatingInletPeriodicAMI2D",
    "cyclicACMI": f"{PIMPLE}/RAS/TJunctionSwitching",
    "fan": f"{PIMPLE}/RAS/TJunctionFan",
    "overset": "basic/overLaplacianDyMFoam/heatTransfer",
}

LEAKY = """
#include "addToRunTimeSelectionTable.H"
#include "cyclicFvPatchFields.H"
#include "fvPatchFields.H"
#include "volFields.H"
namespace Foam {
struct leakyFvPatchScalarField : cyclicFvPatchScalarField {
    TypeName("leaky");
    using cyclicFvPatchScalarField::cyclicFvPatchScalarField;
    void updateInterfaceMatrix(
        solveScalarField& result, bool add, const lduAddressing& addressing, label patch,
        const solveScalarField& psi, const scalarField& coeffs, const direction component,
        const Pstream::commsTypes how) const override {
        cyclicFvPatchScalarField::updateInterfaceMatrix(
            result, add, addressing, patch, psi, 0.5*coeffs, component, how);
    }
    tmp<fvPatchScalarField> clone() const override { return clone(internalField()); }
    tmp<fvPatchScalarField> clone(const volScalarField::Internal& field) const override {
        return tmp<fvPatchScalarField>(new leakyFvPatchScalarField(*this, field));
    }
};
defineTypeNameAndDebug(leakyFvPatchScalarField, 0);
addToRunTimeSelectionTable(fvPatchScalarField, leakyFvPatchScalarField, dictionary);
}
"""


@pytest.mark.parametrize("n_ranks", [1, 2])
@pytest.mark.parametrize("kind", TUTORIALS)
def test_fields_agree(plug_in, tmp_path, kind, n_ranks):
    pytest.importorskip("mpi4py", reason="mpi4py is not installed")
    if kind == "cyclicAMI" and not shutil.which("m4"):
        pytest.skip("its mesh needs m4")
    found = compare(prepared(TUTORIALS[kind], tmp_path), n_ranks, steps=2 if kind == "fan" else 1)
    assert found.solvers == {"ldusolve"}
    assert found.difference <= LIMIT, found.field


def test_a_users_own_coupling_is_handed_over(plug_in, tmp_path):
    headers = next(Path(os.environ["WM_PROJECT_DIR"]).glob("include/OpenFOAM-*/src"))
    parts = "OpenFOAM", "OSspecific/POSIX", "meshTools", "finiteVolume"
    command = [
        "g++",
        "-std=c++17",
        "-x",
        "c++",
        "-",
        "-shared",
        "-fPIC",
        "-o",
        tmp_path / "libleaky.so",
    ]
    command += ["-DOPENFOAM=2412", "-DWM_DP", "-DWM_LABEL_SIZE=32", "-DNoRepository"]
    command += [f"-I{headers / part}/lnInclude" for part in parts]
    subprocess.run(command, input=LEAKY, text=True, check=True)

    case = prepared("incompressible/icoFoam/cavity/cavity", tmp_path)
    ends = "left { type cyclic; neighbourPatch right; faces ((0 4 7 3)); }"
    ends += " right { type cyclic; neighbourPatch left; faces ((2 6 5 1)); }"
    case.substitute("system/blockMeshDict", r"\(0 4 7 3\)|\(2 6 5 1\)", "")
    case.substitute("system/blockMeshDict", "frontAndBack", f"{ends} frontAndBack")
    case.run("blockMesh")
    case.append("0/U", 'boundaryField { "left|right" { type cyclic; } }')
    case.substitute("0/U", r"uniform \(0 0 0\)", "uniform (0 0.1 0)")
    case.append(CONTROL, f'libs ("{tmp_path}/libleaky.so");')
    case.append(
        "0/p", "boundaryField { left { type leaky; patchType cyclic; } right { type cyclic; } }"
    )
    found = compare(case, 1, steps=3)
    assert (
        found.log.count("ldusolve hands p to PBiCGStab, because its couplings (cyclic, leaky)") == 1
    )
    assert found.solvers == {"ldusolve", "DICPBiCGStab"}
    assert found.difference <= LIMIT, found.field
