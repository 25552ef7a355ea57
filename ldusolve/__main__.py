"""`python -m ldusolve`."""

from .cli import as_process

if __name__ == "__main__":
    raise SystemExit(as_process())
