"""The threads or processes that do a server's CPU work, so the event loop stays responsive."""

import asyncio
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from functools import partial
from typing import Concatenate

from ..batch.processes import call_with_state, create_process_pool
from .access import RequestError


class WorkerPool[State]:
    """`count` workers that share `state`, such as a model.

    With `processes`, for work that holds the GIL, each gets a pickled copy of `state`; functions,
    arguments and results are pickled too. Each process calls `warm_up(state)` as it starts.
    """

    def __init__(
        self,
        state: State,
        count: int = 1,
        processes: bool = False,
        warm_up: Callable[[State], object] | None = None,
    ) -> None:
        self._warm_up = warm_up or _do_nothing
        self._state, self._count, self._processes = state, count, processes
        self._executor: Executor | None = None

    async def start(self) -> None:
        """Start every worker, so that no request waits for one."""
        await asyncio.gather(*(self.run(_do_nothing) for _ in range(self._count)))

    async def run[**Parameters, Result](
        self,
        function: Callable[Concatenate[State, Parameters], Result],
        *args: Parameters.args,
        **options: Parameters.kwargs,
    ) -> Result:
        """`function(state, ...)` on a worker. Cancelling the caller drops the call if queued."""
        executor = self._executor = self._executor or self._create_executor()
        call: Callable[..., Result] = (
            partial(call_with_state, function)
            if self._processes
            else partial(function, self._state)
        )
        try:
            return await asyncio.wrap_future(executor.submit(call, *args, **options))
        except BrokenExecutor:
            if executor is self._executor:
                self._executor = None
            raise RequestError(503, "a worker died and will be replaced; retry shortly") from None

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
            self._executor = None

    def _create_executor(self) -> Executor:
        if self._processes:
            return create_process_pool(
                self._count, partial(_prepare_state, self._state, self._warm_up)
            )
        return ThreadPoolExecutor(self._count, thread_name_prefix="slidewise")


def _do_nothing(state: object) -> None:
    pass


def _prepare_state[State](state: State, warm_up: Callable[[State], object]) -> State:
    warm_up(state)
    return state
