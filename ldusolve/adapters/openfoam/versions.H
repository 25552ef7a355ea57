// All that differs between OpenFOAM's forks. openfoam.com defines OPENFOAM; openfoam.org does not.

#pragma once

#include "Time.H"
#include "cyclicLduInterface.H"
#include "lduMatrix.H"

#ifdef OPENFOAM
#define LDUSOLVE_AMI
#include "PrecisionAdaptor.H"
#include "cyclicAMILduInterface.H"
#include "cyclicAMILduInterfaceField.H"
#include "scalarIOField.H"
#else
#include "lduPrimitiveMesh.H"
#endif

namespace Foam::version
{

#ifdef OPENFOAM

// A field as solvers hold it: wider than a scalarField under mixed precision.
using Values = solveScalarField;

template<class Solve>
solverPerformance onValues(scalarField& psi, const scalarField& source, Solve solve)
{
    PrecisionAdaptor<solveScalar, scalar> wide(psi);
    return solve(wide.ref(), ConstPrecisionAdaptor<solveScalar, scalar>(source)());
}

template<class T>
T setting(const dictionary& from, const word& key, T usual) { return from.getOrDefault(key, usual); }

template<class Coupled>
bool rotates(const Coupled& field) { return field.doTransform(); }

inline label otherSide(const cyclicLduInterface& patch) { return patch.neighbPatchID(); }

inline const objectRegistry* registry(const lduMesh& mesh)
{
    return mesh.hasDb() ? &mesh.thisDb() : nullptr;
}

// The map that brings a side's donors to this rank. After v2412 an AMI has a communicator of its own,
// and a rank that holds no part of it has none.
inline const mapDistribute* donorMap(const AMIInterpolation& ami, bool isSource)
{
#if OPENFOAM > 2412
    const mapDistribute* map = isSource ? ami.hasTgtMap() : ami.hasSrcMap();
    return map && ami.comm() >= 0 && map->comm() >= 0 ? map : nullptr;
#else
    return isSource ? &ami.tgtMap() : &ami.srcMap();
#endif
}

// Later releases can cache an AMI's weights and blend two sets, which our entries would not follow.
constexpr bool mayCacheWeights = OPENFOAM > 2412;

// For the function object solverInfo, if it has asked.
template<class Residual>
void recordResidual(const lduMatrix& matrix, const word& field, bool initial, Residual residual)
{
    const word name = IOobject::scopedName(initial ? "initialResidual" : "residual", field);
    if (const auto* known = registry(matrix.mesh()); known && known->foundObject<scalarIOField>(name))
    {
        matrix.setResidualField(ConstPrecisionAdaptor<scalar, solveScalar>(residual())(), field, initial);
    }
}

#else

using Values = scalarField;

template<class Solve>
solverPerformance onValues(scalarField& psi, const scalarField& source, Solve solve)
{
    return solve(psi, source);
}

template<class T>
T setting(const dictionary& from, const word& key, T usual) { return from.lookupOrDefault(key, usual); }

template<class Coupled>
bool rotates(const Coupled& field) { return field.transforms(); }

inline label otherSide(const cyclicLduInterface& patch) { return patch.nbrPatchIndex(); }

inline const objectRegistry* registry(const lduMesh& mesh)
{
    return dynamic_cast<const lduPrimitiveMesh*>(&mesh) ? nullptr : &mesh.thisDb();
}

constexpr bool mayCacheWeights = false;

template<class Residual>
void recordResidual(const lduMatrix&, const word&, bool, Residual) {}

#endif

} // namespace Foam::version
