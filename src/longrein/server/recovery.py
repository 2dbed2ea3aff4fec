"""Resumes the runs that a dead or drained server left. The lease decides which of several servers gets each."""

import asyncio
from math import inf
from time import monotonic, time
from typing import Any

from longrein.errors import FleetError, StoreError, ThreadError, UsageError
from longrein.runs import Run, Runner
from longrein.runs.crashes import MOST_CRASHES, count_crashes, give_up
from longrein.runs.remote import resubmit
from longrein.server.refusals import Refusal, log
from longrein.server.service import Service
from longrein.threads import ThreadInfo
from longrein.threads.store import ALL

SWEEP_SECONDS = 0.5
RETRY_SECONDS = 30.0
FLEET_SWEEP_SECONDS = 10.0
#: A run may be what kills its process. After so many crashes in a row it is resumed apart from other such runs, so that
#: they are not blamed with it.
SUSPECT_CRASHES = 3


async def recover_forever(service: Service) -> None:
    remote = [runner for runner in service.runners.values() if runner.executor]
    await asyncio.gather(_Recovery(service).forever(), *map(_resubmit_forever, remote))


async def _resubmit_forever(runner: Runner[Any]) -> None:
    """A fleet recovers its own runs, but for those that it never heard of. So this takes no slot, and only tells it."""
    told = set[ThreadInfo]()
    while True:
        try:
            waiting = await runner.threads(status="queued", limit=ALL)
            waiting += await runner.threads(status="crashed", limit=ALL)
            told.intersection_update(waiting)
            for info in reversed(waiting):
                if info.runner == runner.name and info not in told and time() - info.updated > FLEET_SWEEP_SECONDS:
                    await resubmit(runner, info.id)
                    told.add(info)
        except (FleetError, StoreError) as error:
            log.warning("Could not hand waiting runs to the workers: %s", error)
        await asyncio.sleep(FLEET_SWEEP_SECONDS)


class _Recovery:
    """A thread that changes has another info, and so is counted and tried afresh."""

    def __init__(self, service: Service) -> None:
        self._service, self._readers = service, [reader for reader in service.readers if reader.store.shared]
        self._crashes: dict[ThreadInfo, int] = {}
        self._not_before: dict[ThreadInfo, float] = {}
        self._suspect: Run[Any] | None = None
        self._alone_until = 0.0

    async def forever(self) -> None:
        while self._readers and self._service.runners and not self._service.draining:
            try:
                await self._sweep()
            except StoreError as error:
                log.warning("Could not look for crashed runs: %s", error)
            await asyncio.sleep(SWEEP_SECONDS)

    async def _sweep(self) -> None:
        crashed = {
            info: runner
            for reader in self._readers
            for info in reversed(await reader.threads(status="crashed", limit=ALL))
            if (runner := self._service.runners.get(info.runner)) and runner.store is reader.store
            if not runner.executor
        }
        self._crashes = {info: count for info, count in self._crashes.items() if info in crashed}
        self._not_before = {info: self._not_before.get(info, 0) for info in crashed}
        own = self._service.busy_threads()  # a starved machine lets a lease lapse under a run that is alive
        due = [info for info, moment in self._not_before.items() if moment <= monotonic() and info.id not in own]
        self._not_before |= zip(due, await asyncio.gather(*(self._attempt(crashed[it], it) for it in due)), strict=True)

    async def _attempt(self, runner: Runner[Any], info: ThreadInfo) -> float:
        """Returns when to try again, should the thread stay as it is."""
        try:
            if info not in self._crashes:
                self._crashes[info] = await count_crashes(runner.store, info.id)
            if (crashes := self._crashes[info]) >= MOST_CRASHES:
                await give_up(runner.store, info, crashes)
                return 0
            occupied = self._suspect and not self._suspect.done and monotonic() < self._alone_until
            if crashes >= SUSPECT_CRASHES and occupied:
                return 0
            run = self._service.recover(None, runner, info.id)
            if crashes >= SUSPECT_CRASHES:
                self._suspect, self._alone_until = run, monotonic() + RETRY_SECONDS
            async with asyncio.timeout(RETRY_SECONDS):
                await run.accepted()
        except (Refusal, StoreError, ThreadError):  # no room now, or it was deleted or taken
            return 0
        except TimeoutError:  # its context= function hangs, which must not hold up the others
            return inf
        except Exception as error:
            log.warning("The crashed run on thread %r cannot be resumed here: %s", info.id, error)
            return inf if isinstance(error, UsageError) else monotonic() + RETRY_SECONDS
        return 0
