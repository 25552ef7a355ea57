"""Put the backends through the parity gates, which hold every kernel against a reference."""

import argparse

from ..backends import BACKENDS, available_backends
from .solve import adapter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=BACKENDS, help="by default, all that can run here")
    parser.add_argument("--adapter", type=adapter, help="a GPU's number, or part of its name")


def run(arguments: argparse.Namespace) -> int:
    from ..gates import parity, samples

    names = arguments.backend and [arguments.backend]
    backends = available_backends(names, arguments.adapter, print)
    gates, failures = parity.Gates(parity.all_checks(samples.matrices([]))), 0
    for backend in backends:
        print(f"Checking {backend!r}", flush=True)
        found = gates.run(backend)
        failed = [gate for gate in found if not gate.passed]
        print(f"  {len(found) - len(failed)} of {len(found)} gates passed")
        for gate in failed:
            print(
                f"  {gate.kernel} in {gate.precision} {gate.verdict}: the deviation is"
                f" {gate.largest:.2g}, and the limit {gate.limit:g}"
            )
        failures += len(failed)
    return 1 if failures else 0
