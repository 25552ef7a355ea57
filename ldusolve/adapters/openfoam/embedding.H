// The embedded Python, and views of OpenFOAM's lists for it.

#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <malloc.h>

#include <algorithm>
#include <cerrno>
#include <cfenv>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>
#include <thread>
#include <type_traits>

#include "UList.H"
#include "UPstream.H"
#include "error.H"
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

// Starts Python, unless it runs already, and leaves its lock to any thread. It is never finalised.
// Returns why it cannot, if so.
const char* startPython()
{
    static const char* const failure = []() -> const char*
    {
        if (Py_IsInitialized()) return nullptr;
        const Untrapped untrapped;
        keepFreedMemory();
        if (UPstream::parRun()) setenv("OPENBLAS_NUM_THREADS", "1", 0); // or each rank fills the cores
        PyConfig config;
        PyConfig_InitPythonConfig(&config);
        config.install_signal_handlers = 0;
        config.configure_c_stdio = 0;
        PyConfig_SetBytesString(&config, &config.executable, PYTHON_EXECUTABLE);
        const PyStatus status = Py_InitializeFromConfig(&config);
        PyConfig_Clear(&config);
        if (PyStatus_Exception(status)) return status.err_msg ? status.err_msg : "it exited";
        PyList_Append(PySys_GetObject("path"), own(PyUnicode_DecodeFSDefault(PACKAGE_PARENT)).get());
        own(PyImport_ImportModule("threading")); // whose first importer counts as the main thread
        PyEval_SaveThread();
        return nullptr;
    }();
    return failure;
}

// Holds Python's lock. Every `Object` must end before it does.
class InPython
{
    PyGILState_STATE state_;

public:
    InPython()
    {
        if (const char* failure = startPython())
        {
            FatalErrorInFunction
                << "ldusolve cannot start " << PYTHON_EXECUTABLE << ": " << failure
                << ". Run 'ldusolve openfoam build' again" << exit(FatalError);
        }
        state_ = PyGILState_Ensure();
    }

    ~InPython() { PyGILState_Release(state_); }
};

// The module bridge.py, or null with an exception pending.
PyObject* importBridge() { return PyImport_ImportModule("ldusolve.adapters.openfoam.bridge"); }

// Runs prelude.py on a thread of its own, in the case's own application. Utilities load this library too.
class Prelude
{
    std::thread thread_;

    // Whether a line of the file has both words. OpenFOAM's own reader would run the file's code.
    static bool mentions(const std::string& path, const char* key, const char* value)
    {
        std::ifstream file(path);
        for (std::string line; std::getline(file, line);)
        {
            if (line.find(key) != line.npos && line.find(value) != line.npos) return true;
        }
        return false;
    }

    // Ranks that fill the cores spin while they wait, and would all be held up by each other's threads.
    // So then only the first has one, and only if it may have a GPU to wait for.
    static bool pays(const std::string& folder)
    {
        const bool hasSpareCores = std::thread::hardware_concurrency() >= 2u*UPstream::nProcs();
        return mentions(folder + "/system/controlDict", "application", program_invocation_short_name)
            && (hasSpareCores
                || (UPstream::master() && mentions(folder + "/system/fvSolution", "backend", "gpu")));
    }

    // Whatever fails here fails again at the first solve, which reports it.
    static void run(const std::string& folder, bool leads)
    {
        const Untrapped untrapped;
        const InPython python;
        if (const Object prelude = own(PyImport_ImportModule("ldusolve.adapters.openfoam.prelude")))
        {
            PyObject* path = PyUnicode_DecodeFSDefault(folder.c_str());
            own(PyObject_CallMethod(prelude.get(), "prepare", "Ni", path, int(leads)));
        }
        PyErr_Clear();
    }

public:
    // The loader is busy with this library, so nothing here may wait for the thread, which needs it.
    Prelude()
    {
        const char* folder = std::getenv("FOAM_CASE");
        if (!folder || !pays(folder) || Py_IsInitialized() || startPython()) return;
        thread_ = std::thread(run, std::string(folder), UPstream::master());
    }

    // The libraries that it uses must not end under it. A fatal error may exit with the lock held.
    ~Prelude()
    {
        if (!thread_.joinable()) return;
        if (PyGILState_Check()) PyEval_SaveThread();
        thread_.join();
    }
};

// At an exit, the main thread's own objects end before any library's.
[[maybe_unused]] const bool hasPrelude = [] { thread_local const Prelude prelude; return true; }();

// The bridge reads doubles and 32-bit labels. It gets a list's own memory if that holds such, or a copy.
template<class T>
PyObject* view(const UList<T>& list, int access = PyBUF_READ)
{
    using Read = std::conditional_t<std::is_integral_v<T>, std::int32_t, double>;
    if constexpr (sizeof(T) == sizeof(Read))
    {
        static T nothing;
        T* data = list.empty() ? &nothing : const_cast<T*>(list.cdata());
        return PyMemoryView_FromMemory(reinterpret_cast<char*>(data), list.size()*sizeof(T), access);
    }
    PyObject* copy = PyByteArray_FromStringAndSize(nullptr, list.size()*sizeof(Read));
    if (copy) std::copy(list.begin(), list.end(), reinterpret_cast<Read*>(PyByteArray_AsString(copy)));
    return copy;
}

// Takes over what the bridge wrote, if the list's view was a copy.
template<class T>
void copyBack(PyObject* written, UList<T>& list)
{
    if (!PyByteArray_Check(written)) return;
    std::copy_n(reinterpret_cast<double*>(PyByteArray_AsString(written)), list.size(), list.begin());
}

} // namespace
} // namespace Foam
