"""Several files are replaced all or none, and stay their owners'."""

import errno
import os
import signal
from pathlib import Path

import pytest

from ldusolve.io import replace_all


@pytest.fixture
def files(tmp_path):
    for name in "bc":
        (tmp_path / name).write_text(name)
    return {tmp_path / "a": b"new a", tmp_path / "b": None, tmp_path / "c": b"new c"}


def held(files):
    return {path.name: path.read_text() for path in next(iter(files)).parent.iterdir()}


@pytest.mark.parametrize(("owner", "name"), [(os, "fsync"), (Path, "replace")])
def test_a_failure_changes_nothing_and_names_its_file(files, monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def second_fails(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments)

    monkeypatch.setattr(owner, name, second_fails)
    with pytest.raises(OSError, match=r"No space.*[/\\]c'"):
        replace_all(files)
    assert held(files) == {"b": "b", "c": "c"}


def test_a_signal_waits_until_all_are_replaced(files, monkeypatch):
    replace = Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda *a: (replace(*a), signal.raise_signal(signal.SIGINT))
    )
    with pytest.raises(KeyboardInterrupt):
        replace_all(files)
    assert held(files) == {"a": "new a", "c": "new c"}


@pytest.mark.parametrize("may_give_away", [True, False])
def test_owners_and_modes_stay(tmp_path, monkeypatch, may_give_away):
    def refuse(*_):
        raise PermissionError

    if not hasattr(os, "geteuid") or os.geteuid():
        pytest.skip("only root can give a file away")
    (path := tmp_path / "a").write_text("a longer text")
    os.chown(path, 1234, 4321)
    path.chmod(0o660)
    if not may_give_away:
        monkeypatch.setattr(os, "chown", refuse)
    replace_all({path: b"new"})
    found = path.stat()
    assert (found.st_uid, found.st_gid, found.st_mode & 0o777) == (1234, 4321, 0o660)
    assert path.read_text() == "new"
