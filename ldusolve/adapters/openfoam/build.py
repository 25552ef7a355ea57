"""Compiles the plug-in against the OpenFOAM in the environment, and for this Python."""

import hashlib
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from ...io import replacing

LIBRARY = "ldusolveFoam"

_SOURCE = Path(__file__).with_name("ldusolveFoam.C")
_OLDEST_COM, _OLDEST_ORG = 2212, 13


def build() -> Path:
    """Returns where the library now is."""
    flags, library = [*_openfoam_flags(), *_python_flags()], _library()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "python_paths.H").write_text(_paths())
        _compile(
            "-std=c++17", "-O1", "-fPIC", "-shared", "-pthread", f"-I{scratch}",
            str(_SOURCE), "-o", f"{scratch}/library", *flags,
        )  # fmt: skip
        library.parent.mkdir(parents=True, exist_ok=True)
        with replacing(library) as file:  # a running case keeps the old one
            file.write(Path(scratch, "library").read_bytes())
    return library


def is_current() -> bool:
    """Whether the library was built from these sources, and for this Python."""
    return _library().exists() and _stamp().encode() in _library().read_bytes()


def setting(name: str) -> str:
    if not os.environ.get(name):
        raise ValueError(f"{name} is not set: activate OpenFOAM in this shell")
    return os.environ[name]


def _library() -> Path:
    return Path(setting("FOAM_USER_LIBBIN"), f"lib{LIBRARY}.so")


def _stamp() -> str:
    sources = [path.read_bytes() for path in sorted(_SOURCE.parent.glob("*.[CH]"))]
    python = Path(sys.executable).resolve(), Path(sys.prefix).resolve()  # under any of its names
    made_of = sources, python, Path(__file__).resolve(), setting("FOAM_LIBBIN")
    return hashlib.sha256(repr(made_of).encode()).hexdigest()


def _paths() -> str:
    return (
        _define("PYTHON_EXECUTABLE", sys.executable)
        + _define("PACKAGE_PARENT", Path(__file__).parents[3])
        + f'[[gnu::used]] static const char ldusolveStamp[] = "{_stamp()}";\n'
    )


def _define(name: str, path: str | Path) -> str:
    """Every byte is escaped, so that no path can be read as code."""
    escaped = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
    return f'#define {name} "{escaped}"\n'


def _openfoam_flags() -> list[str]:
    project, api = Path(setting("WM_PROJECT_DIR")), _served_api()
    precision = os.environ.get("WM_PRECISION_OPTION", "DP")
    if precision not in ("DP", "SP", "SPDP"):
        raise ValueError(f"OpenFOAM's precision must be DP, SP or SPDP, not {precision}")
    flags = [f"-DWM_{precision}", f"-DWM_LABEL_SIZE={os.environ.get('WM_LABEL_SIZE', 32)}"]
    flags += ["-DNoRepository", f"-L{setting('FOAM_LIBBIN')}", "-lOpenFOAM"]
    parts = ["OpenFOAM", "OSspecific/POSIX"]
    if api:
        flags += [f"-DOPENFOAM={api}", "-lmeshTools"]
        parts += ["meshTools", "fileFormats", "surfMesh"]
    for source in project / "src", project / f"include/OpenFOAM-{api}/src":  # or conda's
        if (source / "OpenFOAM/lnInclude/lduMatrix.H").exists():
            return [*(f"-I{source / part}/lnInclude" for part in parts), *flags]
    raise ValueError(f"the OpenFOAM in {project} has no headers; conda-forge's openfoam has them")


def _served_api() -> str | None:
    """openfoam.com's API number, or None for openfoam.org, which has none."""
    api = os.environ.get("FOAM_API")
    version, oldest = (api, _OLDEST_COM) if api else (setting("WM_PROJECT_VERSION"), _OLDEST_ORG)
    if version != "dev" and not (version.isdecimal() and int(version) >= oldest):
        raise ValueError(
            f"OpenFOAM {version} lacks parts of the solver interface that the plug-in needs. It"
            f" takes openfoam.com's from v{_OLDEST_COM}, and openfoam.org's from {_OLDEST_ORG}"
        )
    return api


def _python_flags() -> list[str]:
    folder, headers = sysconfig.get_config_var("LIBDIR"), sysconfig.get_path("include")
    library = Path(folder, f"libpython{sysconfig.get_config_var('LDVERSION')}.so")
    if not (library.exists() and Path(headers, "Python.h").exists()):
        raise ValueError(f"embedding needs Python.h and {library}; on Debian, install python3-dev")
    return [f"-I{headers}", str(library), "-Xlinker", "-rpath", "-Xlinker", folder]


def _compile(*arguments: str) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    try:
        subprocess.run([*compiler, *arguments], check=True)
    except FileNotFoundError:
        raise ValueError(f"{compiler[0]} was not found: install it, or set CXX") from None
    except subprocess.CalledProcessError:
        raise ValueError(f"{compiler[0]} could not compile the plug-in; see above") from None
