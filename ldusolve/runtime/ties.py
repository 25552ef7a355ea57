"""What we take from Numba's private parts, checked so that a Numba which differs is named."""

from typing import Any

import numba
from numba import types

__all__ = [
    "TYPED_PASSES", "UNTYPED_PASSES", "FunctionCache", "JITCodeLibrary", "Lower", "NativeLowering",
    "NoPythonBackend", "misfit", "require_convention", "rtsys",
]  # fmt: skip

_TESTED = "0.68"


def misfit(cause: object) -> ImportError:
    return ImportError(
        f"ldusolve relies on private parts of Numba, which differ in {numba.__version__}: {cause}."
        f" Upgrade ldusolve, or install numba=={_TESTED}.*"
    )


if numba.config.DISABLE_JIT:
    raise ImportError("ldusolve's kernels run only compiled: unset NUMBA_DISABLE_JIT")
try:
    from numba.core import typed_passes, untyped_passes
    from numba.core.caching import FunctionCache, IndexDataCacheFile
    from numba.core.callconv import CPUCallConv
    from numba.core.codegen import JITCodeLibrary
    from numba.core.cpu import CPUTargetOptions
    from numba.core.lowering import Lower
    from numba.core.runtime import rtsys
    from numba.core.typed_passes import NativeLowering, NoPythonBackend

    UNTYPED_PASSES = (
        untyped_passes.TranslateByteCode, untyped_passes.FixupArgs, untyped_passes.IRProcessing,
        untyped_passes.GenericRewrites, untyped_passes.ReconstructSSA,
    )  # fmt: skip
    TYPED_PASSES = (
        typed_passes.NopythonTypeInference, typed_passes.PreLowerStripPhis,
        typed_passes.IRLegalization,
    )  # fmt: skip
    _USED = (
        FunctionCache._load_overload, FunctionCache.load_overload, FunctionCache._index_key,
        IndexDataCacheFile._load_index, rtsys.initialize,
        CPUTargetOptions._nrt, CPUTargetOptions.no_cfunc_wrapper, CPUTargetOptions.forceinline,
        CPUCallConv._get_return_status, CPUCallConv.return_status_propagate,
        JITCodeLibrary._optimize_functions, JITCodeLibrary._optimize_final_module,
        Lower.setup_function, NativeLowering.lowering_class,
    )  # fmt: skip
except (ImportError, AttributeError) as error:
    raise misfit(error) from None


def require_convention(context: Any) -> None:
    """A kernel returns a status, and takes two pointers and then seven words for a vector."""
    function = context.call_conv.get_function_type(types.none, (types.int64, types.float64[::1]))
    words = ["*" if argument.is_pointer else str(argument) for argument in function.args]
    expected = ["*", "*", "i64", "*", "*", "i64", "i64", "*", "i64", "i64"]
    if (str(function.return_type), words) != ("i32", expected):
        raise misfit(f"a kernel's calling convention is {function}")
