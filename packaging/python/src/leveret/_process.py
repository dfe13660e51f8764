"""The process of a test broker.

It exits when its stdin closes, so only the process that started it may hold the other end of that pipe. Python keeps
the pipe from the programs that it runs, and a hook closes it in forked children.
"""

from __future__ import annotations

import json
import os
import selectors
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from io import FileIO
from typing import Any

from ._binary import PACKAGED_BINARY
from ._error import TestError

START_TIMEOUT_SECONDS = 60

_stdin_pipes: set[FileIO] = set()
# Held across a fork, so that the child inherits no pipe that is missing from the set.
_stdin_pipes_lock = threading.RLock()


def _close_inherited_pipes() -> None:
    while _stdin_pipes:
        _stdin_pipes.pop().close()
    _stdin_pipes_lock.release()


os.register_at_fork(
    before=_stdin_pipes_lock.acquire,
    after_in_parent=_stdin_pipes_lock.release,
    after_in_child=_close_inherited_pipes,
)


def _open_stdin_pipe(cleanup: ExitStack) -> FileIO:
    """Returns the end to read from. `cleanup` closes the other."""
    with _stdin_pipes_lock:
        reader, writer = os.pipe()
        pipe = FileIO(writer, "w")
        _stdin_pipes.add(pipe)
    cleanup.callback(_close_stdin_pipe, pipe)
    return FileIO(reader, "r")


def _close_stdin_pipe(pipe: FileIO) -> None:
    with _stdin_pipes_lock:
        _stdin_pipes.discard(pipe)
        pipe.close()


class BrokerProcess:
    """A running `leveret --test`. Its files have no names, so a killed test run leaves none behind."""

    def __init__(self, flags: list[str], definitions: Mapping[str, Any] | None) -> None:
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._final_log = ""
        self._cleanup = ExitStack()
        # Unlike a pipe, a file cannot fill up and stall the broker.
        self._stderr = self._cleanup.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        try:
            self._process = self._spawn(flags, definitions)
            self._cleanup.callback(self._kill)
            self.addresses = self._read_addresses()
        except BaseException:
            self.stop()
            raise

    def log(self) -> str:
        with self._lock:
            if self._stderr.closed:
                return self._final_log
            # The broker shares the file's offset, so this must not seek.
            descriptor = self._stderr.fileno()
            return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def error(self, reason: str) -> TestError:
        return TestError(f"{reason}\n{self.log()}".rstrip())

    def stop(self) -> None:
        # A forked child that leaves a `with` block must not end its parent's broker.
        if os.getpid() == self._owner:
            with self._lock:
                self._cleanup.close()

    def _kill(self) -> None:
        # The broker has nothing to save, and this ends even one that is stuck.
        self._process.kill()
        self._process.wait()
        self._final_log = self.log()

    def _spawn(self, flags: list[str], definitions: Mapping[str, Any] | None) -> subprocess.Popen[bytes]:
        environment = dict(os.environ)
        binary = environment.pop("LEVERET_BINARY", None) or PACKAGED_BINARY
        with ExitStack() as files:
            inherited = []
            if definitions is not None:
                file = files.enter_context(tempfile.TemporaryFile("w+"))
                json.dump(dict(definitions), file)
                file.seek(0)
                inherited.append(file.fileno())
                flags = [*flags, f"--load-definitions=/dev/fd/{file.fileno()}"]
            try:
                return subprocess.Popen(
                    [binary, "--test", *flags],
                    env=environment,
                    stdin=files.enter_context(_open_stdin_pipe(self._cleanup)),
                    stdout=subprocess.PIPE,
                    stderr=self._stderr,
                    pass_fds=inherited,
                )
            except OSError as error:
                raise TestError(f"cannot run {binary}: {error.strerror}") from error

    def _read_addresses(self) -> dict[str, Any]:
        assert self._process.stdout
        with self._process.stdout as stdout, selectors.DefaultSelector() as selector:
            selector.register(stdout, selectors.EVENT_READ)
            if not selector.select(START_TIMEOUT_SECONDS):
                raise self.error(f"the broker did not start within {START_TIMEOUT_SECONDS} seconds")
            line = stdout.readline()
        if not line:
            raise self.error("the broker did not start")
        try:
            return dict(json.loads(line))
        except (TypeError, ValueError):
            raise self.error(f"the broker printed {line!r} instead of its addresses") from None
