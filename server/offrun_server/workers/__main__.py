"""A worker process: one runtime, and one thread for each socket that the front process hands it."""

import gc
import json
import logging
import os
import queue
import socket
import sys
import threading
import time
from concurrent.futures import Future
from typing import Any

from offrun import Error, Unsupported, _platform
from offrun._wire.messages import Decoder, encode
from offrun._wire.pipes import BlockingPipe

from ..logs import set_up_logging
from ..runtimes.interface import RuntimeSettings, find_providers
from . import tasks_pb2
from .performer import Performer
from .runner import Later
from .store import failure

# When cores are short, the front and quick runs go first. Calls then gather into larger batches, and a long run or a
# large copy delays a small call less.
_NICENESS = 10


class Threads:
    def __init__(self) -> None:
        self.performer: Future[Performer | Error] = Future()
        self._awake: set[BlockingPipe] = set()
        self._fired: queue.SimpleQueue[tuple[BlockingPipe, threading.Lock, Later]] = queue.SimpleQueue()
        threading.Thread(target=self._finish_runs, daemon=True).start()

    def add_next(self, control: socket.socket) -> bool:
        """Start a thread for the next socket that the front sends. False once the front has gone."""
        descriptors = socket.recv_fds(control, 1, 1)[1]
        for descriptor in descriptors:
            pipe = BlockingPipe(socket.socket(fileno=descriptor))
            while not self._start(pipe):
                time.sleep(0.05)
        return bool(descriptors)

    def _start(self, pipe: BlockingPipe) -> bool:
        """False if there is no room for a stack just now. The front soon raises the limit on memory again."""
        try:
            threading.Thread(target=self._serve, args=(pipe,), daemon=True).start()
        except RuntimeError:
            return False
        return True

    def _serve(self, pipe: BlockingPipe) -> None:
        decoder = Decoder(lambda message: tasks_pb2.Tasks.FromString(message).requests, pipe.reader.segments)
        sending = threading.Lock()
        performer, lone = self.performer.result(), False
        try:
            while True:
                # Polling pays only between lone calls. On a busy server it takes the CPU from those with work.
                messages = pipe.receive(None, lone and not self._awake)
                self._awake.add(pipe)
                lone = len(messages) == 1
                while messages:
                    lone &= self._answer(performer, pipe, sending, decoder.feed(messages.pop(0)))
                self._awake.discard(pipe)
        except ConnectionResetError, BrokenPipeError:  # The front has closed this socket, or has gone.
            self._awake.discard(pipe)
        except BaseException:  # A thread that died alone would leave its caller waiting for ever.
            logging.exception("a worker thread failed")
            os._exit(1)

    def _answer(
        self, performer: Performer | Error, pipe: BlockingPipe, sending: threading.Lock, tasks: list[tuple[Any, Any]]
    ) -> bool:
        """Whether that was one call, with no others about."""
        parcels, running = [], []
        for task, attachment in tasks:
            if isinstance(performer, Error):
                parcels.append(failure(task.id, performer))
                continue
            outcome = performer.perform(task, attachment)
            if isinstance(outcome, Later):
                running.append(outcome)
                outcome = task.id, tasks_pb2.Result(detached=True).SerializeToString(), b""
            parcels.append(outcome)
        with sending:
            pipe.send(encode(parcels))
        for later in running:
            # The callback runs on the runtime's own thread, which must not wait for a copy or a socket.
            later.event.add_done_callback(lambda _, item=(pipe, sending, later): self._fired.put(item))  # type: ignore[misc]
        return len(tasks) == 1 and not tasks[0][0].crowded

    def _finish_runs(self) -> None:
        while True:
            pipe, sending, later = self._fired.get()
            parcel = later.finish()
            with sending:
                pipe.send(encode([parcel]))
            del later, parcel


def main() -> None:
    _platform.die_with_parent()
    _platform.die_first_when_memory_runs_out()
    _role, name, descriptor, delay, settings_json = sys.argv[1:]
    time.sleep(float(delay))
    control = socket.socket(fileno=int(descriptor))
    settings = RuntimeSettings(**json.loads(settings_json))
    set_up_logging(settings.json_logs)
    threads = Threads()
    threads.add_next(control)  # The one for quick runs. On Linux only later threads inherit the niceness.
    os.nice(_NICENESS)
    try:
        threads.performer.set_result(Performer(name, find_providers(settings)[name].create(), settings))
    except Exception as error:
        threads.performer.set_result(Unsupported(f"runtime {name!r} could not start: {error}"))
    gc.freeze()  # Or each full collection would pause runs to walk all of the runtime's modules.
    while threads.add_next(control):
        pass
    os._exit(0)  # A run cannot be interrupted, so nothing is waited for.


if __name__ == "__main__":
    main()
