"""Deliver events to sinks, each on a thread of its own, so that none can slow or fail a run."""

from __future__ import annotations

import asyncio
import atexit
import inspect
import logging
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from gearshift.events import Event

Sink = Callable[[Event], Any]
"""A function of one event, sync or async."""
BACKLOG = 100_000
"""Events that may wait for one sink. Past that, the newest are dropped."""
EXIT_WAIT = 2.0
"""Seconds for which a process that is ending waits for its sinks."""
_Queue = queue.SimpleQueue[Event | threading.Event | None]
_log = logging.getLogger("gearshift")
_lines: weakref.WeakValueDictionary[tuple[Any, ...], _Line] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Sinks:
    """A set of sinks. A sink gets each event once and in order, however many sets it is in."""

    def __init__(self, sinks: Iterable[Sink] = (), but: Iterable[Sink] = ()) -> None:
        left_out = {_identity(sink) for sink in but}
        self.sinks = tuple({key: sink for sink in sinks if (key := _identity(sink)) not in left_out}.values())
        self._lines: list[_Line] = []
        self._pid: int | None = None

    def __bool__(self) -> bool:
        return bool(self.sinks)

    def __call__(self, event: Event) -> None:
        for line in self._open() if self.sinks else ():
            line.put(event)

    def flush(self, timeout: float = EXIT_WAIT) -> bool:
        """Wait until the events so far are delivered; False if the time ran out."""
        return _flush([line.queue for line in self._open()], timeout)

    def _open(self) -> list[_Line]:
        if self._pid != (pid := os.getpid()):  # on first use, and after a fork, which threads do not survive
            with _lock:
                keyed = [((pid, *_identity(sink)), sink) for sink in self.sinks]
                self._lines = [_lines.get(key) or _lines.setdefault(key, _Line(sink)) for key, sink in keyed]
                self._pid = pid
        return self._lines


class _Line:
    def __init__(self, sink: Sink) -> None:
        self.queue = _Queue()
        self._sink = sink
        self._overflowed = False
        threading.Thread(target=_deliver, args=(self.queue, sink), name="gearshift-sink", daemon=True).start()
        weakref.finalize(self, self.queue.put, None).atexit = False

    def put(self, event: Event) -> None:
        if self.queue.qsize() < BACKLOG:
            self.queue.put(event)
        elif not self._overflowed:
            self._overflowed = True
            _log.warning("the sink %r is too slow, and events were dropped", self._sink)


def _deliver(events: _Queue, sink: Sink) -> None:
    pid, warned, ended = os.getpid(), False, threading.Event()

    @atexit.register
    def drain() -> None:
        if os.getpid() == pid:
            events.put(None)
            ended.wait(EXIT_WAIT)

    runner = asyncio.Runner()  # makes its loop only if the sink turns out to be async
    while (item := events.get()) is not None:
        try:
            if isinstance(item, threading.Event):
                item.set()
            elif inspect.iscoroutine(delivery := sink(item)):
                runner.run(delivery)
        except Exception as error:
            if not warned:
                _log.warning("the sink %r failed with %s: %s", sink, type(error).__name__, error)
            warned = True
    runner.close()
    ended.set()
    atexit.unregister(drain)


def _flush(queues: list[_Queue], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    marks = [threading.Event() for _ in queues]
    for events, mark in zip(queues, marks, strict=True):
        events.put(mark)
    return all(mark.wait(max(0.0, deadline - time.monotonic())) for mark in marks)


def _identity(sink: Sink) -> tuple[int, str | None]:
    # `events.append` is a new object each time that it is written.
    owner = getattr(sink, "__self__", None)
    return (id(sink), None) if owner is None else (id(owner), sink.__name__)
