"""Build the plug-in that sends OpenFOAM's solves here."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["build"], help="compile it for the active OpenFOAM")


def run(arguments: argparse.Namespace) -> int:
    from ..adapters.openfoam.build import LIBRARY, build
    from ..adapters.openfoam.warm import compile_kernels

    library = build()
    compile_kernels()
    print(f"Built {library}\n")
    print(f"Add to system/controlDict:\n\n    libs ({LIBRARY});\n")
    print("and for each field in system/fvSolution:\n\n    solver ldusolve;")
    return 0
