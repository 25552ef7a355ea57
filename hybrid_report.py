"""Gates and times every backend on this machine. See `python hybrid_report.py --help`."""

import gc
from pathlib import Path

from benchmarks.main import main

if __name__ == "__main__":
    gc.set_threshold(200_000)  # as the command does, which shortens compilation
    cases = Path(__file__).parent / "cases"
    names = "cavity_Ux", "damBreak_p_rgh", "hotRoom_p_rgh", "poiseuille_p"  # --systems adds more
    raise SystemExit(main([cases / f"{name}.npz" for name in names]))
