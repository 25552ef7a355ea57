// An OpenFOAM linear solver that hands each system to bridge.py, in an embedded Python.

#include "couplings.H"

#include <limits>
#include <map>
#include <random>

namespace Foam
{

class ldusolve : public lduMatrix::solver
{
    using Long = long long; // Py_BuildValue's "L", whatever the size of a label

    // How a field with certain kinds of couplings is solved. It is the same on all ranks.
    struct Plan
    {
        bool isChecked = false;
        bool isHandedOver = false;
        bool isPlain = true; // so that the bridge's norm factor is OpenFOAM's
        bool isStock = true; // or else its couplings might change their meaning at any time
    };

    label comm() const { return matrix_.mesh().comm(); }

    bool anyRank(bool flag) const
    {
        return returnReduce(flag, orOp<bool>(), UPstream::msgType(), comm());
    }

    template<class T>
    T setting(const word& key, T usual) const { return version::setting(controlDict_, key, usual); }

    // A coarse level of GAMG has no registry.
    std::string meshName() const
    {
        const objectRegistry* registry = version::registry(matrix_.mesh());
        return registry ? registry->name() : "coarse";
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
            if (!interfaces_.set(patch)) continue;
            const auto* cyclic = dynamic_cast<const cyclicLduInterfaceField*>(&interfaces_[patch]);
            const auto* link = dynamic_cast<const processorLduInterfaceField*>(&interfaces_[patch]);
            if ((cyclic && version::rotates(*cyclic)) || (link && version::rotates(*link))) return true;
        }
        return false;
    }

    const Plan& plan(const Couplings& couplings, direction component) const
    {
        static const wordHashSet plain{"cyclic", "cyclicSlip"};
        static const wordHashSet stock{
            "cyclic", "cyclicSlip", "cyclicAMI", "cyclicPeriodicAMI", "cyclicACMI", "overset", "fan",
            "porousBafflePressure", "fixedJump", "fixedJumpAMI", "uniformJump", "uniformJumpAMI",
            "nonConformalCyclic"};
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
            const bool interpolates = type.find("AMI") != word::npos || type == "cyclicACMI";
            isStock = isStock && stock.found(type) && !(version::mayCacheWeights && interpolates);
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

    Values product(const Values& x, direction component) const
    {
        Values result(x.size());
        matrix_.Amul(result, x, interfaceBouCoeffs_, interfaces_, component);
        return result;
    }

    bool multipliesAlike(const Couplings& couplings, direction component) const
    {
        std::minstd_rand random(1 + UPstream::myProcNo());
        Values x(matrix_.diag().size()), ours(x.size());
        for (auto& value : x) value = std::uniform_real_distribution<scalar>(-1, 1)(random);
        call("multiply", couplings, x, ours, -1);
        const Values given(x), theirs(product(x, component));
        if (x != given) return false; // as by overset's fluxCorrection, which is not linear
        const double rounding = std::max(1e-10, 100.0*std::numeric_limits<scalar>::epsilon());
        forAll(x, cell)
        {
            const double size = mag(matrix_.diag()[cell]) + mag(theirs[cell]);
            if (mag(ours[cell] - theirs[cell]) > rounding*size) return false;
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

    PyObject* settings() const
    {
        const auto choice = [this](const word& key)
        {
            const dictionary& from = controlDict_.isDict(key) ? controlDict_.subDict(key) : controlDict_;
            return version::setting<word>(from, key, "auto");
        };
        label recycle = 0;
        const bool recycles = controlDict_.readIfPresent("recycle", recycle);
        return Py_BuildValue(
            "ddLLsssLNL", tolerance_, relTol_, Long(minIter_), Long(maxIter_), choice("method").c_str(),
            choice("preconditioner").c_str(), choice("backend").c_str(), Long(setting<label>("dump", 0)),
            recycles ? PyLong_FromLong(recycle) : Py_BuildValue(""),
            Long(std::max<label>(setting<label>("log", 1), lduMatrix::debug)));
    }

    // A function of bridge.py, which reads one vector and writes the other. `initial` is OpenFOAM's
    // own initial residual, or negative.
    Object call(
        const char* function, const Couplings& couplings, const Values& in, Values& out,
        double initial) const
    {
        const lduAddressing& addressing = matrix_.lduAddr();
        const Faces<const scalarField&> internal{
            addressing.lowerAddr(), addressing.upperAddr(), matrix_.upper(), matrix_.lower()};
        const objectRegistry* registry = version::registry(matrix_.mesh());
        const fileName folder = registry ? registry->time().globalPath() : fileName(".");

        Object result = own(nullptr);
        {
            const Untrapped untrapped;
            if (const Object bridge = own(importBridge()))
            {
                const Object written = own(view(out, PyBUF_WRITE));
                result = own(PyObject_CallMethod(
                    bridge.get(), function, "NssNNNNiNOiNNd", PyUnicode_DecodeFSDefault(folder.c_str()),
                    meshName().c_str(), fieldName_.c_str(), settings(), view(matrix_.diag()),
                    internal.views(), couplings.cyclics(), int(matrix_.symmetric()), view(in),
                    written.get(), UPstream::parRun() ? int(UPstream::nProcs()) : 0,
                    couplings.borders(), couplings.donors(), initial));
                if (result) copyBack(written.get(), out);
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
        const Couplings& couplings, Values& psi, const Values& source, direction component) const
    {
        const Values Apsi(product(psi, component));
        Values spare(psi);
        const Values shifted(source - (Apsi - product(spare, component)));
        const double initial = gSumMag((source - Apsi)(), comm())/normFactor(psi, source, Apsi, spare);
        return call("solve", couplings, shifted, psi, initial);
    }

    solverPerformance solveThrough(
        const Couplings& couplings, bool isPlain, Values& psi, const Values& source,
        direction component) const
    {
        const auto residual = [&] { return Values(source - product(psi, component)); };
        version::recordResidual(matrix_, fieldName_, true, residual);
        const Object result = isPlain && setting<word>("norm", "default") != "none"
          ? call("solve", couplings, source, psi, -1)
          : callWithOwnNorm(couplings, psi, source, component);
        version::recordResidual(matrix_, fieldName_, false, residual);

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

public:
    TypeName("ldusolve");

    using lduMatrix::solver::solver;

    solverPerformance solve(
        scalarField& psi, const scalarField& source, const direction component) const override
    {
        const InPython python;
        const Couplings couplings(*this, component);
        const Plan& chosen = plan(couplings, component);
        if (chosen.isHandedOver) return handOver(psi, source, component);
        return version::onValues(psi, source, [&](Values& x, const Values& b)
        {
            return solveThrough(couplings, chosen.isPlain, x, b, component);
        });
    }
};

defineTypeNameAndDebug(ldusolve, 0);

static lduMatrix::solver::addsymMatrixConstructorToTable<ldusolve> addSymmetric;
static lduMatrix::solver::addasymMatrixConstructorToTable<ldusolve> addAsymmetric;

} // namespace Foam
