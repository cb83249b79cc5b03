"""Deliver events to sinks, each on a thread of its own, so that none can slow or fail a run."""

from __future__ import annotations

import asyncio
import atexit
import inspect
import logging
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from gearshift.events import Event

Sink = Callable[[Event], Any]
"""A function of one event, sync or async."""
BACKLOG = 100_000
"""Events that may wait for one sink. Past that, the newest are dropped."""
EXIT_WAIT = 2.0
"""Seconds for which a process that is ending waits for its sinks."""
GRACE = 0.05
"""Seconds for which the end of a run waits for its sinks."""
_Queue = queue.SimpleQueue[tuple[Event, Context] | Future[None] | None]
_log = logging.getLogger("gearshift")
_lines: weakref.WeakValueDictionary[tuple[Any, ...], _Line] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Sinks:
    """A set of sinks. A sink gets each event once and in order, however many sets it is in."""

    def __init__(self, sinks: Iterable[Sink] = (), but: Iterable[Sink] = ()) -> None:
        left_out = {_identity(sink) for sink in but}
        distinct = {key: sink for sink in sinks if (key := _identity(sink)) not in left_out}
        self.sinks = tuple(distinct.values())
        with _lock:
            self._lines = [_lines.setdefault(key, _Line(sink)) for key, sink in distinct.items()]

    def __bool__(self) -> bool:
        return bool(self.sinks)

    def __call__(self, event: Event) -> None:
        for line in self._lines:
            line.put(event)

    def flush(self, timeout: float = EXIT_WAIT) -> bool:
        """Wait until the events so far are delivered; False if the time ran out."""
        return not wait([line.mark() for line in self._lines], timeout).not_done

    async def catch_up(self) -> None:
        """Let quick sinks have the events so far. One that has kept a caller waiting is not waited for again."""
        if marks := {asyncio.wrap_future(line.mark()): line for line in self._lines if not line.slow}:
            for late in (await asyncio.wait(marks, timeout=GRACE))[1]:
                marks[late].slow = True
                late.cancel()


class _Line:
    """One sink's queue. Its thread starts on first use, and again after a fork, which threads do not survive."""

    def __init__(self, sink: Sink) -> None:
        self.slow = False
        self._sink = sink
        self._queue = _Queue()
        self._pid: int | None = None
        self._overflowed = False

    def put(self, event: Event) -> None:
        if (events := self._open()).qsize() < BACKLOG:
            events.put((event, copy_context()))
        elif not self._overflowed:
            self._overflowed = True
            _log.warning("the sink %r is too slow, and events were dropped", self._sink)

    def mark(self) -> Future[None]:
        """Done once all that was put before it is delivered."""
        self._open().put(mark := Future[None]())
        return mark

    def _open(self) -> _Queue:
        if self._pid != (pid := os.getpid()):
            with _lock:
                if self._pid != pid:
                    self._queue = _Queue()
                    work = partial(_deliver, self._queue, self._sink)
                    threading.Thread(target=work, name="gearshift-sink", daemon=True).start()
                    weakref.finalize(self, self._queue.put, None).atexit = False
                    self._pid = pid
        return self._queue


def _deliver(events: _Queue, sink: Sink) -> None:
    pid, warned, ended = os.getpid(), False, threading.Event()

    @atexit.register
    def drain() -> None:
        if os.getpid() == pid:
            events.put(None)
            ended.wait(EXIT_WAIT)

    runner = asyncio.Runner()  # makes its loop only if the sink turns out to be async
    while (item := events.get()) is not None:
        if isinstance(item, Future):
            if item.set_running_or_notify_cancel():
                item.set_result(None)
            continue
        event, context = item  # the context variables of the run, such as its trace
        try:
            if inspect.iscoroutine(delivery := context.run(sink, event)):
                runner.run(delivery, context=context)
        except BaseException as error:  # SystemExit and CancelledError too, which would end the thread unnoticed
            if not warned:
                _log.warning("the sink %r failed with %s: %s", sink, type(error).__name__, error)
            warned = True
    runner.close()
    ended.set()
    atexit.unregister(drain)


def _identity(sink: Sink) -> tuple[int, str | None]:
    # `events.append` is a new object each time that it is written.
    owner = getattr(sink, "__self__", None)
    return (id(sink), None) if owner is None else (id(owner), sink.__name__)
