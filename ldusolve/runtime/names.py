"""The choices that users name. A test holds each against the table that implements it."""

from typing import Literal, TypeAlias

MethodName: TypeAlias = Literal["auto", "cg", "bicgstab", "gmres"]
PreconditionerName: TypeAlias = Literal[
    "auto", "none", "jacobi", "dic", "dilu", "amg", "schur", "ilu", "lu"
]
NormName: TypeAlias = Literal["l2", "openfoam"]
BackendName: TypeAlias = Literal["auto", "serial", "parallel", "gpu", "gpu-f32"]
