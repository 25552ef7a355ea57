// An OpenFOAM linear solver that hands each system to bridge.py, in an embedded Python.

#include "couplings.H"

#include <map>
#include <random>

#include "Time.H"
#include "scalarIOField.H"

namespace Foam
{

class ldusolve : public lduMatrix::solver
{
    // How a field with certain kinds of couplings is solved. It is the same on all ranks.
    struct Plan
    {
        bool isChecked = false;
        bool isHandedOver = false;
        bool isPlain = true; // so that the bridge's norm factor is OpenFOAM's
        bool isStock = true; // or else its couplings might change their meaning at any time
    };

    label comm() const { return matrix_.mesh().comm(); }
    bool anyRank(bool flag) const { return returnReduceOr(flag, comm()); }

    // A coarse level of GAMG has no registry.
    std::string meshName() const
    {
        return matrix_.mesh().hasDb() ? matrix_.mesh().thisDb().name() : "coarse";
    }

    // The types of the couplings. Those to other ranks differ among them, and are left out.
    wordList kinds() const
    {
        wordHashSet found;
        forAll(interfaces_, patch)
        {
            if (interfaces_.set(patch) && !isA<processorLduInterfaceField>(interfaces_[patch]))
            {
                found.insert(interfaces_[patch].type());
            }
        }
        return found.sortedToc();
    }

    bool rotates() const
    {
        forAll(interfaces_, patch)
        {
            const auto* cyclic = dynamic_cast<const cyclicLduInterfaceField*>(interfaces_.get(patch));
            const auto* link = dynamic_cast<const processorLduInterfaceField*>(interfaces_.get(patch));
            if ((cyclic && cyclic->doTransform()) || (link && link->doTransform())) return true;
        }
        return false;
    }

    const Plan& plan(const Couplings& couplings, direction component) const
    {
        static const wordHashSet plain{"cyclic", "cyclicSlip"};
        static const wordHashSet stock{
            "cyclic", "cyclicSlip", "cyclicAMI", "cyclicPeriodicAMI", "cyclicACMI", "overset", "fan",
            "porousBafflePressure", "fixedJump", "fixedJumpAMI", "uniformJump", "uniformJumpAMI"};
        static std::map<std::string, Plan> plans;

        const wordList types = kinds();
        std::string listed;
        for (const word& type : types) listed += (listed.empty() ? "" : ", ") + type;
        Plan& plan = plans[meshName() + ' ' + fieldName_ + ' ' + listed];
        if (plan.isHandedOver || (plan.isChecked && plan.isStock)) return plan;

        bool isPlain = !rotates(), isStock = true;
        for (const word& type : types)
        {
            isPlain = isPlain && plain.found(type);
            isStock = isStock && stock.found(type);
        }
        plan = {true, false, !anyRank(!isPlain), !anyRank(!isStock)};
        const bool spansTheRun = UPstream::nProcs(comm()) == UPstream::nProcs();
        plan.isHandedOver = !spansTheRun || anyRank(!multipliesAlike(couplings, component));
        if (plan.isHandedOver)
        {
            const std::string reason = spansTheRun
              ? "its couplings (" + listed + ") do not act as the matrix entries that we know"
              : "it lies on only some of the ranks";
            WarningInFunction
                << "ldusolve hands " << fieldName_ << " to PBiCGStab, because " << reason.c_str() << endl;
        }
        return plan;
    }

    scalarField product(const scalarField& x, direction component) const
    {
        scalarField result(x.size());
        matrix_.Amul(result, x, interfaceBouCoeffs_, interfaces_, component);
        return result;
    }

    bool multipliesAlike(const Couplings& couplings, direction component) const
    {
        std::minstd_rand random(1 + UPstream::myProcNo());
        scalarField x(matrix_.diag().size()), ours(x.size());
        for (scalar& value : x) value = std::uniform_real_distribution<scalar>(-1, 1)(random);
        call("multiply", couplings, x, ours, -1);
        const scalarField theirs(product(x, component));
        forAll(x, cell)
        {
            const scalar size = mag(matrix_.diag()[cell]) + mag(theirs[cell]);
            if (mag(ours[cell] - theirs[cell]) > 1e-10*size) return false;
        }
        return true;
    }

    solverPerformance handOver(scalarField& psi, const scalarField& source, direction component) const
    {
        dictionary controls(controlDict_);
        controls.set("solver", word("PBiCGStab"));
        controls.set("preconditioner", word(matrix_.symmetric() ? "DIC" : "DILU"));
        return New(fieldName_, matrix_, interfaceBouCoeffs_, interfaceIntCoeffs_, interfaces_, controls)
            ->solve(psi, source, component);
    }

    // For the function object solverInfo, if it has asked.
    void recordResidual(
        const scalarField& psi, const scalarField& source, direction component, bool initial) const
    {
        const word name = IOobject::scopedName(initial ? "initialResidual" : "residual", fieldName_);
        if (matrix_.mesh().hasDb() && matrix_.mesh().thisDb().foundObject<scalarIOField>(name))
        {
            matrix_.setResidualField(source - product(psi, component), fieldName_, initial);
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
            "ddiisssiNi", tolerance_, relTol_, minIter_, maxIter_, choice("method").c_str(),
            choice("preconditioner").c_str(), choice("backend").c_str(),
            controlDict_.getOrDefault<label>("dump", 0),
            recycles ? PyLong_FromLong(recycle) : Py_BuildValue(""), log_);
    }

    // A function of bridge.py, which reads one vector and writes the other. `initial` is OpenFOAM's
    // own initial residual, or negative.
    Object call(
        const char* function, const Couplings& couplings, const scalarField& in, scalarField& out,
        double initial) const
    {
        const lduAddressing& addressing = matrix_.lduAddr();
        const Faces internal{
            addressing.lowerAddr(), addressing.upperAddr(), matrix_.upper(), matrix_.lower()};
        const bool hasDb = matrix_.mesh().hasDb();
        const fileName folder = hasDb ? matrix_.mesh().thisDb().time().globalPath() : fileName(".");

        Object result = own(nullptr);
        {
            const Untrapped untrapped;
            if (const Object bridge = own(importBridge()))
            {
                result = own(PyObject_CallMethod(
                    bridge.get(), function, "NssNNNNiNNiNNd", PyUnicode_DecodeFSDefault(folder.c_str()),
                    meshName().c_str(), fieldName_.c_str(), settings(), view(matrix_.diag()),
                    internal.views(), couplings.cyclics(), int(matrix_.symmetric()), view(in),
                    view(out, PyBUF_WRITE), UPstream::parRun() ? int(UPstream::nProcs()) : 0,
                    couplings.borders(), couplings.donors(), initial));
            }
        }
        if (!result) fail();
        return result;
    }

    void fail() const
    {
        FatalErrorInFunction
            << "ldusolve, solving for " << fieldName_ << ": " << takeError().c_str() << exit(FatalError);
    }

    // A rotation changes the norm factor, and a jump is a constant that only the field itself gets.
    Object callWithOwnNorm(
        const Couplings& couplings, scalarField& psi, const scalarField& source, direction component) const
    {
        const scalarField Apsi(product(psi, component));
        scalarField spare(psi);
        const scalarField shifted(source - (Apsi - product(spare, component)));
        const scalar initial = gSumMag((source - Apsi)(), comm())/normFactor(psi, source, Apsi, spare);
        return call("solve", couplings, shifted, psi, initial);
    }

public:
    TypeName("ldusolve");

    using lduMatrix::solver::solver;

    solverPerformance solve(
        scalarField& psi, const scalarField& source, const direction component) const override
    {
        const Couplings couplings(*this, component);
        const Plan& chosen = plan(couplings, component);
        if (chosen.isHandedOver) return handOver(psi, source, component);

        recordResidual(psi, source, component, true);
        const Object result = chosen.isPlain && normType_ != lduMatrix::normTypes::NO_NORM
          ? call("solve", couplings, source, psi, -1)
          : callWithOwnNorm(couplings, psi, source, component);
        recordResidual(psi, source, component, false);

        double initial = 0, last = 0;
        int iterations = 0, success = 0;
        const char* warning = "";
        if (!PyArg_ParseTuple(result.get(), "ddips", &initial, &last, &iterations, &success, &warning))
        {
            fail();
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
