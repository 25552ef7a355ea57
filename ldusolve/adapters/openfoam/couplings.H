// A matrix's coupled patches as matrix entries. An entry is minus the patch's interfaceBouCoeffs.

#pragma once

#include "embedding.H"
#include "versions.H"

#include <vector>

#include "DynamicList.H"
#include "cyclicLduInterfaceField.H"
#include "processorLduInterface.H"
#include "processorLduInterfaceField.H"

namespace Foam
{
namespace
{

using version::Values;

template<class Coefficients>
struct Faces
{
    const labelUList& owner;
    const labelUList& neighbour;
    Coefficients upper, lower;

    PyObject* views() const
    {
        return Py_BuildValue("NNNN", view(owner), view(neighbour), view(upper), view(lower));
    }
};

// A processor patch. Its tag is the same on both ranks.
struct Border
{
    int rank, tag;
    const labelUList& cells;
    Values entries;

    PyObject* views() const
    {
        return Py_BuildValue("iiNN", rank, tag, view(cells), view(entries));
    }
};

// Entries of interpolating patches. Each lies in a row here, and in the column of a donor anywhere.
struct Donors
{
    DynamicList<label> rows, ranks, cells;
    DynamicList<double> entries;

    void add(label row, label rank, label cell, double entry)
    {
        rows.append(row);
        ranks.append(rank);
        cells.append(cell);
        entries.append(entry);
    }

    PyObject* views() const
    {
        return Py_BuildValue("NNNN", view(rows), view(ranks), view(cells), view(entries));
    }
};

template<class T>
PyObject* listOfViews(const std::vector<T>& items)
{
    PyObject* list = PyList_New(0);
    for (const T& item : items) PyList_Append(list, own(item.views()).get());
    return list;
}

// Making one is collective. It takes each patch for what its base class is, and skips the rest, as
// an overset patch, whose interpolation is among the faces. So its product must be checked.
class Couplings
{
    const lduMatrix::solver& solver_;
    const lduAddressing& addressing_;
    const direction component_;
    std::vector<Faces<Values>> cyclics_;
    std::vector<Border> borders_;
    Donors donors_;
    bool interpolates_ = false;

    template<class Base>
    const Base* patchAs(label patch) const
    {
        return dynamic_cast<const Base*>(&solver_.interfaces()[patch].interface());
    }

    template<class Base>
    const Base* fieldAs(label patch) const
    {
        return dynamic_cast<const Base*>(&solver_.interfaces()[patch]);
    }

    template<class Base>
    Values entries(label patch) const
    {
        const scalarField& coefficients = solver_.interfaceBouCoeffs()[patch];
        Values values(coefficients.size());
        forAll(values, face) values[face] = -coefficients[face];
        if (const Base* field = fieldAs<Base>(patch); field && values.size())
        {
            field->transformCoupleField(values, component_);
        }
        return values;
    }

    void addCyclic(label patch, const cyclicLduInterface& cyclic)
    {
        const label other = version::otherSide(cyclic);
        if (!cyclic.owner() || !solver_.interfaces().set(other)) return;
        cyclics_.push_back({
            addressing_.patchAddr(patch), addressing_.patchAddr(other),
            entries<cyclicLduInterfaceField>(patch), entries<cyclicLduInterfaceField>(other)});
    }

#ifdef LDUSOLVE_AMI
    void addInterpolated(label patch, const cyclicAMILduInterface& side)
    {
        interpolates_ = true;
        const bool isSource = side.owner();
        const AMIInterpolation& ami = isSource ? side.AMI() : side.neighbPatch().AMI();
        const label here = UPstream::myProcNo(solver_.matrix().mesh().comm());
        labelList cells(addressing_.patchAddr(side.neighbPatchID())), ranks(cells.size(), here);
        if (ami.distributed())
        {
            const mapDistribute* map = version::donorMap(ami, isSource);
            if (!map) return;
            map->distribute(cells);
            map->distribute(ranks);
        }

        const labelListList& donors = isSource ? ami.srcAddress() : ami.tgtAddress();
        const scalarListList& weights = isSource ? ami.srcWeights() : ami.tgtWeights();
        const scalarField& covered = isSource ? ami.srcWeightsSum() : ami.tgtWeightsSum();
        const labelUList& rows = addressing_.patchAddr(patch);
        const Values rotated(entries<cyclicAMILduInterfaceField>(patch));
        forAll(rows, face)
        {
            if (covered[face] < ami.lowWeightCorrection()) // it takes its own cell's value
            {
                donors_.add(rows[face], here, rows[face], -solver_.interfaceBouCoeffs()[patch][face]);
                continue;
            }
            forAll(donors[face], k)
            {
                const label donor = donors[face][k];
                donors_.add(rows[face], ranks[donor], cells[donor], rotated[face]*weights[face][k]);
            }
        }
    }
#endif

public:
    Couplings(const lduMatrix::solver& solver, direction component)
    :
        solver_(solver), addressing_(solver.matrix().lduAddr()), component_(component)
    {
        forAll(solver.interfaces(), patch)
        {
            if (!solver.interfaces().set(patch)) continue;
            if (const auto* link = patchAs<processorLduInterface>(patch))
            {
                borders_.push_back({
                    link->neighbProcNo(), link->tag(), addressing_.patchAddr(patch),
                    entries<processorLduInterfaceField>(patch)});
            }
            else if (const auto* cyclic = patchAs<cyclicLduInterface>(patch))
            {
                addCyclic(patch, *cyclic);
            }
#ifdef LDUSOLVE_AMI
            else if (const auto* side = patchAs<cyclicAMILduInterface>(patch))
            {
                addInterpolated(patch, *side);
            }
#endif
        }
    }

    PyObject* cyclics() const { return listOfViews(cyclics_); }
    PyObject* borders() const { return listOfViews(borders_); }
    PyObject* donors() const { return interpolates_ ? donors_.views() : Py_BuildValue(""); }
};

} // namespace
} // namespace Foam
