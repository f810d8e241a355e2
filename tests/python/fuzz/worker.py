"""Calls functions in another process, which may crash or hang without ending the search."""

import faulthandler
import math
import multiprocessing
import time

from .judge import Verdict

# Bounds what a driver keeps of the shaders that it has compiled.
_CALLS_PER_PROCESS = 3000


class OutOfTime(Exception):
    pass


class Lost(Exception):
    def __init__(self, kind, detail):
        super().__init__(detail)
        self.verdict = Verdict(kind, detail)


def _serve(connection):
    faulthandler.enable()
    while request := connection.recv():
        function, arguments = request
        try:
            connection.send((function(*arguments), None))
        except Exception as error:
            connection.send((None, f"{function.__name__}: {error!r}"))


class Worker:
    def __init__(self, patience=60, deadline=math.inf):
        self.patience, self.deadline = patience, deadline
        self.process = None

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()
        self.calls = 0

    def stop(self):
        """Return the exit code."""
        process, self.process = self.process, None
        if process is None:
            return None
        process.kill()
        process.join()
        self.connection.close()
        return process.exitcode

    def call(self, function, *arguments):
        if self.process is None or self.calls >= _CALLS_PER_PROCESS:
            self.stop()
            self._start()
        self.calls += 1
        try:
            self.connection.send((function, arguments))
            left = self.deadline - time.monotonic()
            if not self.connection.poll(max(min(self.patience, left), 0)):
                self.stop()
                if left < self.patience:
                    raise OutOfTime
                raise Lost("hang", f"no answer in {self.patience} s")
            result, error = self.connection.recv()
        except (EOFError, OSError):
            self.process.join(5)
            raise Lost("crash", f"the process ended with {self.stop()}") from None
        if error:
            raise Lost("error", error)
        return result
