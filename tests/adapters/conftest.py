import os

import pytest

from ldusolve.cli import main


@pytest.fixture(scope="session")
def plug_in(tmp_path_factory):
    if "WM_PROJECT_DIR" not in os.environ:
        pytest.skip("OpenFOAM is not active in this shell")
    folder = tmp_path_factory.mktemp("libraries")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOAM_USER_LIBBIN", str(folder))
        patch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
        patch.setenv("FOAM_SIGFPE", "true")
        assert main(["openfoam", "build"]) == 0
        yield folder / "libldusolveFoam.so"
