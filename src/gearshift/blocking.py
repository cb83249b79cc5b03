"""Run the one async implementation from sync code, without an event loop where none is needed."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_THREAD = "gearshift-loop"
_blocking: ContextVar[bool] = ContextVar("gearshift_blocking", default=False)


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine that waits only through the functions below, on this thread."""
    token = _blocking.set(True)
    try:
        work.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    finally:
        _blocking.reset(token)
        work.close()
    raise RuntimeError("the coroutine waited on an event loop")


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Compute without holding up the event loop."""
    return function(*args) if _blocking.get() else await asyncio.to_thread(function, *args)


async def in_background(work: Awaitable[T]) -> T:
    """Wait for work on our own loop. Pooled connections belong to one loop, and callers' loops come and go."""

    async def run() -> T:
        _blocking.set(False)
        return await work

    if _blocking.get() and threading.current_thread().name == _THREAD:
        raise RuntimeError("a sync call cannot wait inside an async tool or a hook; await the async method instead")
    future: Future[T] = asyncio.run_coroutine_threadsafe(run(), _loop(os.getpid()))
    try:
        return future.result() if _blocking.get() else await asyncio.wrap_future(future)
    finally:
        future.cancel()


async def settled(value: T | Awaitable[T]) -> T:
    """The result of a user's function, which may be sync or async."""
    if not inspect.isawaitable(value):
        return value
    return await (in_background(value) if _blocking.get() else value)


@cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:  # by process, because a thread does not survive a fork
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return loop
