"""Gates and times every backend on this machine. See `python hybrid_report.py --help`."""

from pathlib import Path

from ldusolve.report.main import main

if __name__ == "__main__":
    cases = Path(__file__).parent / "cases"
    names = "cavity_Ux", "damBreak_p_rgh", "hotRoom_p_rgh", "poiseuille_p"  # --systems adds more
    raise SystemExit(main([cases / f"{name}.npz" for name in names]))
