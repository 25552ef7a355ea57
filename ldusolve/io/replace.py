"""Writes files whole or not at all."""

import io
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

ENDINGS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    with _Draft(path) as draft:
        with draft.writing() as file:
            yield file
        draft.commit()


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """The same, but a device, a pipe or an open descriptor is written through."""
    if not is_stream(path):
        with replacing(path) as file:
            yield file
        return
    yield (whole := io.BytesIO())
    with _named(path), path.open("ab") as stream:
        stream.write(whole.getbuffer())


def is_stream(path: Path) -> bool:
    return _is_descriptor(path) or path.is_fifo() or path.is_char_device()


def _is_descriptor(path: Path) -> bool:
    """As /dev/stdout is, which may lead on to a regular file that a shell has opened."""
    while path.exists():
        folder = path.parent.resolve()
        if folder.name == "fd" and folder.parts[1] in ("dev", "proc"):
            return True
        if not path.is_symlink():
            break
        path = folder / path.readlink()
    return False


def replace_all(contents: Mapping[Path, bytes | None]) -> None:
    """In this order, all or none. None removes a file. A signal waits until the end."""
    with _signals_held(), ExitStack() as drafts:

        def drafted(path: Path, content: bytes | None) -> _Draft:
            draft = drafts.enter_context(_Draft(path))
            if content is not None:
                with draft.writing() as file:
                    file.write(content)
                draft.give_to_folders_owner()
            return draft

        # The way back is written first too, so that it needs no space.
        new = [drafted(*item) for item in contents.items()]
        old = [drafted(path, path.read_bytes() if path.exists() else None) for path in contents]
        for done, draft in enumerate(new):
            try:
                draft.commit()
            except OSError:
                for earlier in reversed(old[:done]):
                    earlier.commit()
                raise


class _Draft:
    """The next contents of a file, beside it. One that was never written removes the file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._name, self._target = path, Path(path).resolve()
        if self._target.exists() and not self._target.is_file():
            raise ValueError(f"{path} is not a regular file, so it cannot be replaced")
        self._path = self._target.with_name(f".{secrets.token_hex(8)}.part")

    def __enter__(self) -> "_Draft":
        return self

    def __exit__(self, *_: object) -> None:
        self._path.unlink(missing_ok=True)

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        with _named(self._name), self._path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def give_to_folders_owner(self) -> None:
        """So that root leaves no file of its own there. An old file's owner counts instead."""
        folder, own = self._target.parent.stat(), self._path.stat()
        if not self._target.exists() and folder.st_uid != own.st_uid:
            with suppress(PermissionError):
                shutil.chown(self._path, folder.st_uid, folder.st_gid)

    def commit(self) -> None:
        with _named(self._name):
            if not self._path.exists():
                self._target.unlink(missing_ok=True)
            elif not self._target.exists() or self._take_owner_and_mode():
                self._path.replace(self._target)
            else:  # another user's file stays theirs only if it is written in place
                with self._path.open("rb") as source, self._target.open("r+b") as target:
                    shutil.copyfileobj(source, target)
                    target.truncate()

    def _take_owner_and_mode(self) -> bool:
        """Returns False if only writing in place would keep the owner, and that is allowed."""
        own, wanted = self._path.stat(), self._target.stat()
        if (own.st_uid, own.st_gid) != (wanted.st_uid, wanted.st_gid):
            try:
                shutil.chown(self._path, wanted.st_uid, wanted.st_gid)
            except PermissionError:
                if os.access(self._target, os.W_OK):
                    return False
        shutil.copymode(self._target, self._path)
        return True


@contextmanager
def _named(path: str | os.PathLike[str]) -> Iterator[None]:
    """An error names the caller's file, not a draft."""
    try:
        yield
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), str(path)) from None


@contextmanager
def _signals_held() -> Iterator[None]:
    heard: list[int] = []
    numbers = ENDINGS if threading.current_thread() is threading.main_thread() else []
    before = {each: signal.signal(each, lambda number, _: heard.append(number)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for number in heard[:1]:
            signal.raise_signal(number)
