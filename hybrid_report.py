"""Gates and times every backend on this machine. See `python hybrid_report.py --help`."""

from pathlib import Path

from ldusolve.report.main import main

if __name__ == "__main__":
    raise SystemExit(main(cases=sorted(Path(__file__).parent.glob("cases/*.npz"))))
