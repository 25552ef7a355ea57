// The embedded Python, and views of OpenFOAM's lists for it.

#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <malloc.h>

#include <algorithm>
#include <cfenv>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <type_traits>

#include "UList.H"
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
