"""Compiles the plug-in against the OpenFOAM in the environment, and for this Python."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from ...io import replacing

LIBRARY = "ldusolveFoam"

_HEADERS = "OpenFOAM", "OSspecific/POSIX", "meshTools", "fileFormats", "surfMesh"
_SOURCE = Path(__file__).with_name("ldusolveFoam.C")


def build() -> Path:
    """Returns where the library now is."""
    version, folder = _setting("FOAM_API"), Path(_setting("FOAM_USER_LIBBIN"))
    precision = os.environ.get("WM_PRECISION_OPTION", "DP"), os.environ.get("WM_LABEL_SIZE", "32")
    if precision != ("DP", "32"):
        raise ValueError(f"OpenFOAM must be built as DP with 32-bit labels, not {precision}")
    with tempfile.TemporaryDirectory() as scratch:
        header, library = Path(scratch, "python_paths.H"), Path(scratch, f"lib{LIBRARY}.so")
        header.write_text(
            _define("PYTHON_EXECUTABLE", sys.executable)
            + _define("PACKAGE_PARENT", Path(__file__).parents[3])
        )
        _compile(
            "-std=c++17", "-O1", "-fPIC", "-shared", f"-DOPENFOAM={version}", "-DWM_DP",
            "-DWM_LABEL_SIZE=32", "-DNoRepository", f"-I{scratch}", str(_SOURCE),
            "-o", str(library), *_openfoam_flags(version), *_python_flags(),
        )  # fmt: skip
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / library.name) as file:  # a running case keeps the old one
            file.write(library.read_bytes())
    return folder / library.name


def _setting(name: str) -> str:
    if not os.environ.get(name):
        raise ValueError(f"{name} is not set: activate OpenFOAM (from openfoam.com) in this shell")
    return os.environ[name]


def _define(name: str, path: str | Path) -> str:
    """Every byte is escaped, so that no path can be read as code."""
    escaped = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
    return f'#define {name} "{escaped}"\n'


def _openfoam_flags(version: str) -> list[str]:
    project = Path(_setting("WM_PROJECT_DIR"))
    for source in project / "src", project / f"include/OpenFOAM-{version}/src":  # or conda's
        if (source / "OpenFOAM/lnInclude/lduMatrix.H").exists():
            includes = (f"-I{source / part}/lnInclude" for part in _HEADERS)
            return [*includes, f"-L{_setting('FOAM_LIBBIN')}", "-lOpenFOAM", "-lmeshTools"]
    raise ValueError(f"the OpenFOAM in {project} has no headers; conda-forge's openfoam has them")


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
