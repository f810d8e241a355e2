"""Runs one contender in a process of its own, so that a crash or a hang loses one result."""

import multiprocessing
import os
from contextlib import suppress
from multiprocessing.connection import Connection

from bench.contenders import Settings, UnavailableError
from bench.measure import Meter, Record


def serve(connection: Connection, contender: str, settings: Settings) -> None:
    """Answer calls of a `Meter`'s methods until the other end closes."""
    os.dup2(2, 1)  # Libraries print, and standard output is for the report.
    meter = Meter(contender, settings)
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(getattr(meter, method)(*arguments))
        except UnavailableError as error:
            connection.send({"problem": str(error)})
        except Exception as error:
            connection.send({"problem": f"{type(error).__name__}: {error}"})


class Worker:
    """The parent's end. Sending and receiving are apart so that workers can load together."""

    def __init__(self, contender: str, settings: Settings, timeout: float) -> None:
        self.contender = contender
        self.settings = settings
        self.timeout = timeout
        self.spawn()

    def spawn(self) -> None:
        """Start the process. Its first answer describes the contender."""
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        arguments = (theirs, self.contender, self.settings)
        self.process = context.Process(target=serve, args=arguments, daemon=True)
        self.process.start()
        theirs.close()
        self.connection.send(("start", ()))

    def send(self, method: str, *arguments: object) -> None:
        """Begin a call, in a new process if the last one died."""
        if not self.process.is_alive():
            self.spawn()
            self.receive()
        with suppress(OSError):  # `receive` reports a dead process.
            self.connection.send((method, arguments))

    def receive(self) -> Record:
        """Return the next answer, which holds `problem` if the call failed."""
        try:
            if self.connection.poll(self.timeout):
                answer: Record = self.connection.recv()
                return answer
            problem = f"no answer in {self.timeout:g} s"
        except (EOFError, OSError):
            self.process.join(5)
            problem = f"the process ended with status {self.process.exitcode}"
        self.stop()
        return {"problem": problem}

    def call(self, method: str, *arguments: object) -> Record:
        """Make a call and wait for its answer."""
        self.send(method, *arguments)
        return self.receive()

    def finish(self) -> None:
        """Let the process end by itself, which is when a driver writes its shader cache."""
        self.connection.close()
        self.process.join(self.timeout)

    def stop(self) -> None:
        """End the process."""
        self.process.kill()
        self.process.join()
