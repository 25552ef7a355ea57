// An OpenFOAM linear solver that hands each system to bridge.py, in an embedded Python.

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <malloc.h>

#include <cfenv>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "Time.H"
#include "cyclicLduInterface.H"
#include "cyclicLduInterfaceField.H"
#include "lduMatrix.H"
#include "processorLduInterface.H"
#include "processorLduInterfaceField.H"
#include "python_paths.H"

namespace Foam
{
namespace
{

using Object = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

Object own(PyObject* object) { return {object, Py_DecRef}; }

// Python, LLVM and GPU drivers expect floating-point exceptions not to trap.
class Untrapped
{
    std::fenv_t saved_;

public:
    Untrapped() { std::feholdexcept(&saved_); }
    ~Untrapped() { std::fesetenv(&saved_); }
};

// Takes Python's pending exception, and returns its type and message.
std::string takeError()
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    const Object held[] = {own(type), own(value), own(traceback)};
    const Object text = own(PyUnicode_FromFormat("%s: %S", Py_TYPE(value)->tp_name, value));
    const char* utf8 = text ? PyUnicode_AsUTF8(text.get()) : nullptr;
    return utf8 ? utf8 : "an unprintable Python error";
}

// Python's objects fill the heap's holes, so OpenFOAM's temporary fields move to its top. glibc would
// hand those back to the system at each free, and fault them in again at the next step.
void keepFreedMemory()
{
#ifdef __GLIBC__
    if (std::getenv("MALLOC_TRIM_THRESHOLD_") || std::getenv("GLIBC_TUNABLES")) return;
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
}

// The module bridge.py, or null with an exception pending. Python is never finalised.
PyObject* importBridge()
{
    if (!Py_IsInitialized())
    {
        keepFreedMemory();
        PyConfig config;
        PyConfig_InitPythonConfig(&config);
        config.install_signal_handlers = 0;
        config.configure_c_stdio = 0;
        PyConfig_SetBytesString(&config, &config.executable, PYTHON_EXECUTABLE);
        const PyStatus status = Py_InitializeFromConfig(&config);
        PyConfig_Clear(&config);
        if (PyStatus_Exception(status))
        {
            FatalErrorInFunction
                << "ldusolve cannot start " << PYTHON_EXECUTABLE << ": " << status.err_msg
                << ". Run 'ldusolve openfoam build' again" << exit(FatalError);
        }
        PyList_Append(PySys_GetObject("path"), own(PyUnicode_DecodeFSDefault(PACKAGE_PARENT)).get());
    }
    return PyImport_ImportModule("ldusolve.adapters.openfoam.bridge");
}

// A list's own memory, as a memoryview.
template<class T>
PyObject* view(const UList<T>& list, int access = PyBUF_READ)
{
    static T nothing;
    T* data = list.empty() ? &nothing : const_cast<T*>(list.cdata());
    return PyMemoryView_FromMemory(reinterpret_cast<char*>(data), list.size()*sizeof(T), access);
}

struct Faces
{
    const labelUList& owner;
    const labelUList& neighbour;
    tmp<scalarField> upper, lower;

    PyObject* views() const
    {
        return Py_BuildValue("NNNN", view(owner), view(neighbour), view(upper()), view(lower()));
    }
};

// A processor patch. Its tag is the same on both ranks.
struct Border
{
    int rank, tag;
    const labelUList& cells;
    tmp<scalarField> entries;

    PyObject* views() const
    {
        return Py_BuildValue("iiNN", rank, tag, view(cells), view(entries()));
    }
};

template<class T>
PyObject* listOfViews(const std::vector<T>& items)
{
    PyObject* list = PyList_New(0);
    for (const T& item : items) PyList_Append(list, own(item.views()).get());
    return list;
}

} // namespace


class ldusolve : public lduMatrix::solver
{
    // The matrix entries of a coupled patch's rows.
    template<class Coupling>
    tmp<scalarField> entries(label patch, direction component) const
    {
        tmp<scalarField> values = -interfaceBouCoeffs_[patch];
        refCast<const Coupling>(interfaces_[patch]).transformCoupleField(values.ref(), component);
        return values;
    }

    // By exact name: a jump condition is a cyclic too, but is not linear.
    bool isOneOf(label patch, const wordList& kinds) const
    {
        return interfaces_.set(patch) && kinds.found(interfaces_[patch].type());
    }

    bool isCyclic(label patch) const { return isOneOf(patch, {"cyclic", "cyclicSlip"}); }
    bool isBorder(label patch) const { return isOneOf(patch, {"processor", "processorCyclic"}); }

    // One group of faces for each pair of cyclic patches.
    std::vector<Faces> cyclicFaces(direction component) const
    {
        std::vector<Faces> groups;
        forAll(interfaces_, patch)
        {
            if (!isCyclic(patch)) continue;
            const auto& cyclic = refCast<const cyclicLduInterface>(interfaces_[patch].interface());
            if (!cyclic.owner()) continue;
            const label other = cyclic.neighbPatchID();
            groups.push_back({
                matrix_.lduAddr().patchAddr(patch), matrix_.lduAddr().patchAddr(other),
                entries<cyclicLduInterfaceField>(patch, component),
                entries<cyclicLduInterfaceField>(other, component)});
        }
        return groups;
    }

    std::vector<Border> borders(direction component) const
    {
        std::vector<Border> found;
        forAll(interfaces_, patch)
        {
            if (!isBorder(patch)) continue;
            const auto& link = refCast<const processorLduInterface>(interfaces_[patch].interface());
            found.push_back({
                link.neighbProcNo(), link.tag(), matrix_.lduAddr().patchAddr(patch),
                entries<processorLduInterfaceField>(patch, component)});
        }
        return found;
    }

    void requireSupported() const
    {
        forAll(interfaces_, patch)
        {
            if (interfaces_.set(patch) && !isCyclic(patch) && !isBorder(patch))
            {
                FatalIOErrorInFunction(controlDict_)
                    << "ldusolve does not handle the coupling " << interfaces_[patch].type()
                    << ", which " << fieldName_ << " has on patch " << patch
                    << ". Use one of OpenFOAM's solvers for this field" << exit(FatalIOError);
            }
        }
        if (normType_ == lduMatrix::normTypes::NO_NORM)
        {
            FatalIOErrorInFunction(controlDict_)
                << "ldusolve needs the default norm, not 'norm none'" << exit(FatalIOError);
        }
    }

    PyObject* settings() const
    {
        const auto choice = [this](const word& key)
        {
            const dictionary* nested = controlDict_.findDict(key);
            return (nested ? *nested : controlDict_).getOrDefault<word>(key, "auto");
        };
        label recycle = 0;
        const bool recycles = controlDict_.readIfPresent("recycle", recycle);
        return Py_BuildValue(
            "ddiisssiN", tolerance_, relTol_, minIter_, maxIter_, choice("method").c_str(),
            choice("preconditioner").c_str(), choice("backend").c_str(),
            controlDict_.getOrDefault<label>("dump", 0),
            recycles ? PyLong_FromLong(recycle) : Py_BuildValue(""));
    }

    // bridge.solve's result, or null with an exception pending.
    Object call(scalarField& psi, const scalarField& source, direction component) const
    {
        const std::vector<Faces> cyclics = cyclicFaces(component);
        const std::vector<Border> processors = borders(component);
        const int ranks = UPstream::parRun() ? UPstream::nProcs(matrix_.mesh().comm()) : 0;
        const lduAddressing& addressing = matrix_.lduAddr();
        const Faces internal{
            addressing.lowerAddr(), addressing.upperAddr(), matrix_.upper(), matrix_.lower()};
        const objectRegistry& mesh = matrix_.mesh().thisDb();

        const Untrapped untrapped;
        const Object bridge = own(importBridge());
        if (!bridge) return own(nullptr);
        return own(PyObject_CallMethod(
            bridge.get(), "solve", "NssNNNNiNNiN",
            PyUnicode_DecodeFSDefault(mesh.time().path().c_str()), mesh.name().c_str(),
            fieldName_.c_str(), settings(), view(matrix_.diag()), internal.views(),
            listOfViews(cyclics), int(matrix_.symmetric()), view(source), view(psi, PyBUF_WRITE),
            ranks, listOfViews(processors)));
    }

public:
    TypeName("ldusolve");

    using lduMatrix::solver::solver;

    solverPerformance solve(
        scalarField& psi, const scalarField& source, const direction component) const override
    {
        requireSupported();
        double initial = 0, last = 0;
        int iterations = 0, success = 0;
        const char* warning = "";
        const Object result = call(psi, source, component);
        if (!result
         || !PyArg_ParseTuple(result.get(), "ddips", &initial, &last, &iterations, &success, &warning))
        {
            FatalErrorInFunction
                << "ldusolve, solving for " << fieldName_ << ": " << takeError().c_str()
                << exit(FatalError);
        }
        if (*warning)
        {
            WarningInFunction << "ldusolve, solving for " << fieldName_ << ": " << warning << endl;
        }
        return solverPerformance(typeName, fieldName_, initial, last, iterations, success);
    }
};

defineTypeNameAndDebug(ldusolve, 0);

static lduMatrix::solver::addsymMatrixConstructorToTable<ldusolve> addSymmetric;
static lduMatrix::solver::addasymMatrixConstructorToTable<ldusolve> addAsymmetric;

} // namespace Foam
