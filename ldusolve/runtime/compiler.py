"""Numba's compiler, without the work that our kernels have no use for.

Numba's own copies a function into its Python wrapper and optimises both, makes machine code of
every helper, and counts references to arrays that a kernel only borrows.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite.ir import IRBuilder
from numba import types
from numba.core import compiler, ir
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.extending import intrinsic

from . import forkjoin
from .ties import (
    TYPED_PASSES,
    UNTYPED_PASSES,
    JITCodeLibrary,
    Lower,
    NativeLowering,
    NoPythonBackend,
)


class _Library(JITCodeLibrary):
    """A kernel's machine code. Its Python wrapper only unpacks arguments, and is not optimised."""

    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":
            for function in _definitions(module):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """The module's passes repeat these, but some set-up kernels are a third slower without."""
        module.data_layout = self._final_module.data_layout
        if module.name != "wrapper":
            super()._optimize_functions(module)


class _InlinedLibrary(_Library):
    """A helper is optimised within each caller, and needs no machine code of its own."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for function in _definitions(self._shared_module):
            function.linkage = "linkonce_odr"
        for function in _definitions(self._final_module):
            function.linkage = "available_externally"


def _definitions(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]


def _extremum(beats: Callable[[Any, Any], bool]) -> Any:
    """Of two numbers. As in Python, the first stands unless the second beats it."""

    def typed(typing: Any, first: Any, second: Any) -> Any:
        common = typing.unify_types(types.unliteral(first), types.unliteral(second))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            compare = context.get_function(beats, types.boolean(common, common))
            return builder.select(compare(builder, args[::-1]), *args[::-1])

        return common(common, common), emit

    return intrinsic(typed)


@intrinsic
def _integer(_: Any, number: Any) -> Any:
    result = number if isinstance(number, types.Integer) else types.int64

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, args[0], number, result)

    return result(number), emit


_BUILTINS = {  # by their names and counts of arguments
    ("min", 2): _extremum(operator.lt),
    ("max", 2): _extremum(operator.gt),
    ("int", 1): _integer,
}


@register_pass(mutates_CFG=False, analysis_only=False)
class _ReplaceBuiltins(FunctionPass):
    """Numba compiles these as functions of their own, anew for each type of argument."""

    _name = "ldusolve_builtins"

    def __init__(self) -> None:  # which is abstract
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                callee = state.func_ir.get_definition(call.func)
                if isinstance(callee, ir.Global):
                    callee.value = _BUILTINS.get((callee.name, len(call.args)), callee.value)
        return True


class _Lower(Lower):
    builder: Any

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        if self.metadata["is_ranged"]:
            self.function = forkjoin.emit_entry(self.context, self.builder)
            self.entry_block = self.function.append_basic_block()
            self.builder = IRBuilder(self.entry_block)
            self.call_helper = self.call_conv.init_call_helper(self.builder)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name, lowering_class = "ldusolve_lowering", _Lower

    def run_pass(self, state: Any) -> bool:
        if state.flags.forceinline and _is_counted(state, state.return_type):
            raise TypeError("an inline helper can return no array: its caller would free that")
        kind = _InlinedLibrary if state.flags.forceinline else _Library
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        counts = state.flags.nrt and _makes_arrays(state)
        state.targetctx = state.targetctx.subtarget(enable_nrt=counts)
        return bool(super().run_pass(state))


def _makes_arrays(state: Any) -> bool:
    """Otherwise it only reads and writes the elements of arrays that its caller keeps alive."""
    lists = (each for each in state.typemap.values() if isinstance(each, types.List))
    made = [state.return_type, *lists]
    for step, signature in state.calltypes.items():
        operation = getattr(step, "op", "setitem")
        if signature and operation.endswith(("getitem", "setitem")):
            made += signature.args[1:]  # an array as an index or as a value needs a copy
        elif signature and operation not in ("getiter", "iternext"):
            made.append(signature.return_type)
    return any(_is_counted(state, each) for each in made)


def _is_counted(state: Any, kind: Any) -> bool:
    return bool(state.targetctx.data_model_manager[kind].contains_nrt_meminfo())


@cache
class _Typing:
    """Numba's typing context, but for remembering what an operator makes of each pair of types."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._resolve = cache(lambda *call: context.resolve_function_type(*call, {}))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, args: Any, keywords: Any) -> Any:
        if keywords or isinstance(function, types.Type):
            return self._context.resolve_function_type(function, args, keywords)
        return self._resolve(function, tuple(args))


class Compiler(compiler.CompilerBase):
    """It has no passes for closures, `with`, or the fusion of arithmetic on whole arrays."""

    is_ranged = False

    def define_pipelines(self) -> list[Any]:
        self.state.metadata["is_ranged"] = self.is_ranged
        self.state.typingctx = _Typing(self.state.typingctx)
        passes = PassManager("ldusolve")
        for each in *UNTYPED_PASSES, _ReplaceBuiltins, *TYPED_PASSES, _Lowering, NoPythonBackend:
            passes.add_pass(each)
        passes.finalize()
        return [passes]


class RangedCompiler(Compiler):
    """Its kernels can share themselves among threads."""

    is_ranged = True
