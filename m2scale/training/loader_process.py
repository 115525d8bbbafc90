"""Builds batches in other processes, since a GPU needs all the time of the Python that launches its kernels."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import count, cycle
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import TypeVar

from m2scale.errors import RunError

T = TypeVar("T")


def in_processes(build: Callable[[int], T], first: int, processes: int) -> Iterator[T]:
    """build(first), build(first + 1) and so on. The processes take turns, and each works one result ahead."""
    with ExitStack() as stack:
        connections = [_start(stack) for _ in range(processes)]
        try:
            for offset, connection in enumerate(connections):
                connection.send((build, first + offset, processes))
            for connection in cycle(connections):
                result, error = connection.recv()
                if error:
                    break
                yield result
        except (EOFError, ConnectionError):
            raise RunError("A process that builds batches has died, perhaps for lack of memory.") from None
        raise error


def _start(stack: ExitStack) -> Connection:
    """A new program, since a fork is not safe beside Ray's threads. In its own session, Ctrl-C does not end it."""
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-m", __name__, str(theirs.fileno())]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=environment, start_new_session=True)
    stack.enter_context(process)
    stack.callback(process.kill)
    return stack.enter_context(ours)


def _serve(connection: Connection) -> None:
    """It ends when the other side does, however that was killed."""
    with suppress(EOFError, ConnectionError):
        build, first, stride = connection.recv()
        for number in count(first, stride):
            try:
                outcome: tuple[object, Exception | None] = build(number), None
            except Exception as error:
                outcome = None, error
            connection.send(outcome)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
