"""Takes runs from Temporal and works on them."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import msgspec
from temporalio import activity
from temporalio import worker as temporal
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from longrein.errors import LeaseLost, Released, StoreError, ThreadNotFound, UsageError
from longrein.runs import Runner
from longrein.runs.claim import Resume
from longrein.runs.crashes import MOST_CRASHES, count_crashes, give_up
from longrein.runs.execution import Execution
from longrein.runs.remote import Job
from longrein.runs.result import ending
from longrein.runs.scope import Scope
from longrein.temporal.client import Temporal, check_store
from longrein.temporal.workflow import HEARTBEAT_SECONDS, NAME, RunWorkflow
from longrein.threads import Store, ThreadInfo, edits
from longrein.threads.reading import Reading, look_up, not_found, until_released
from longrein.threads.store import GOING, UNHELD

log = logging.getLogger("longrein.temporal")

#: After so many, an error that might have passed fails the run.
ATTEMPTS = 10


class Worker:
    """Serves these runners, with at most `concurrency` runs at each level of delegation."""

    def __init__(
        self,
        runners: Iterable[Runner[Any]],
        temporal: Temporal | str | None = None,
        *,
        concurrency: int = 100,
        grace: float = 25,
    ) -> None:
        self._temporal = temporal if isinstance(temporal, Temporal) else Temporal(temporal)
        self._concurrency, self._grace = concurrency, grace
        self._runners: dict[str, Runner[Any]] = {}
        for runner in runners:
            check_store(runner)
            if self._runners.setdefault(runner.name, runner) is not runner:
                raise UsageError(f"Two runners are named {runner.name!r}. Workers find a runner by its name.")
        if not self._runners or concurrency < 1:
            raise UsageError("A worker needs a runner, and a concurrency of 1 or more.")
        self._runs: set[Execution] = set()
        self._draining, self.ready = asyncio.Event(), asyncio.Event()

    def drain(self) -> None:
        """Takes no more runs, gives started tools `grace` seconds, and lets its runs move on to other workers."""
        self._draining.set()
        for run in self._runs:
            self._release(run)

    async def run(self) -> None:
        """Takes runs until `drain`, and returns once it has let go of them."""
        for runner in self._runners.values():  # a wrong address should fail now, and not each run
            await runner.threads(limit=1)
        client = await self._temporal.connect()
        workers = [
            temporal.Worker(
                client,
                task_queue=self._temporal.queue_for(depth),
                workflows=[RunWorkflow],
                build_id="longrein",  # the default is a digest of every loaded module, which takes long
                activities=[self._take],
                max_concurrent_activities=self._concurrency,
                # A workflow task times out only once it is taken, so in a burst the rest are left in the queue.
                max_concurrent_workflow_tasks=4,
                max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
                graceful_shutdown_timeout=timedelta(seconds=self._grace + 1),
                # Either of these would tie a run to the worker that happened to see it first.
                max_cached_workflows=0,
                disable_eager_activity_execution=True,
            )
            for depth in range(self._temporal.depth + 1)
        ]
        serving = [asyncio.create_task(worker.run()) for worker in workers]
        draining = asyncio.create_task(self._draining.wait())
        self.ready.set()
        try:
            await asyncio.wait([*serving, draining], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.drain()
            await asyncio.gather(*(worker.shutdown() for worker in workers), draining)
            for run in list(self._runs):
                await run.finished()
        for outcome in await asyncio.gather(*serving, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise self._temporal.failure("The worker stopped", outcome.__cause__ or outcome) from None

    @activity.defn(name=NAME)
    async def _take(self, given: dict[str, Any]) -> str:
        """Resumes the run, so a retry repeats nothing. Only a status or an error's class goes back to Temporal."""
        job, attempt = msgspec.convert(given, Job), activity.info().attempt
        beating = asyncio.create_task(_beat())
        try:
            return await self._work(job, attempt)
        except ThreadNotFound:
            log.warning("There is no thread %r. It was deleted, or its client uses another store.", job.thread)
            return "missing"
        except (Released, LeaseLost, asyncio.CancelledError) as error:
            raise _told("The run moves to another worker.", error) from None
        except Exception as error:
            log.warning("Attempt %d at thread %s failed: %s", attempt, job.thread, error)
            if await self._has_ended(job, error, attempt):
                raise _told("The run failed.", error, non_retryable=True) from None
            wait = timedelta(seconds=1 if isinstance(error, StoreError) else min(2 ** min(attempt - 1, 6), 60))
            raise _told("To be retried.", error, next_retry_delay=wait) from None
        finally:
            beating.cancel()

    async def _work(self, job: Job, attempt: int) -> str:
        if (root := self._runners.get(job.runner)) is None:
            raise UsageError(f"The worker serves {', '.join(self._runners)}, and not {job.runner!r}.")
        if attempt > MOST_CRASHES:
            await _end_if_deadly(root.store, job.thread)
        if job.via and (info := await look_up(root.store, job.thread, None)) and info.status not in GOING:
            return info.status  # a worker that wakes may hold a job that is done, and whose parent has moved on
        runner, name, above = await self._find(root, job)
        run = Execution(
            runner,
            job.thread,
            Resume(revive=()),
            stream=job.stream,
            stepping=job.step,
            name=name,
            via=job.via[-1] if job.via else "",
            executor=self._temporal,
            above=above,
        )
        run.owned, run.retried_elsewhere = True, attempt < ATTEMPTS
        self._runs.add(run)
        run.when_done = lambda: self._runs.discard(run)
        if self._draining.is_set():
            self._release(run)
        try:
            await run.finished()
        except asyncio.CancelledError:
            # Temporal gave this attempt up, perhaps only because it was restarted. The lease says who works on the
            # run, so one that holds it goes on, and the next attempt watches.
            if not run.holding:
                self._release(run)
            raise
        return run.outcome().status

    async def _find(self, runner: Runner[Any], job: Job) -> tuple[Runner[Any], str, Scope | None]:
        """The job's runner and its name, with a stand-in for the runs above it, whose hooks and context it gets."""
        parents, info = list[ThreadInfo](), await look_up(runner.store, job.thread, None) if job.via else None
        for _ in job.via:
            if not (info := info and await look_up(runner.store, info.parent or "", None)):
                raise not_found(job.thread)
            parents.insert(0, info)
        name, led_by, above, store = "", "", None, runner.store
        for info, via in zip(parents, job.via, strict=True):
            await (reading := Reading(store, info.id)).skip_runs_before(info.length)
            await reading.refresh(None)
            above = Scope(runner, info.id, reading.existing.user, None, above, name, led_by)
            await above.load_context(needed=False)
            (runner, name), led_by = await runner._delegate_of(reading.transcript.turns[-1], via), via
        return runner, name, above

    async def _has_ended(self, job: Job, error: Exception, attempt: int) -> bool:
        """Whether to give up. A run that could not even be taken is ended here, or its caller would wait for ever."""
        # Another worker may have what this one lacks, as during a deployment.
        hopeless = attempt >= (3 if isinstance(error, UsageError) else ATTEMPTS) and not isinstance(error, StoreError)
        root = self._runners.get(job.runner)
        with contextlib.suppress(StoreError):
            for store in dict.fromkeys(runner.store for runner in ([root] if root else self._runners.values())):
                if info := await look_up(store, job.thread, None):
                    if info.status in UNHELD and hopeless:
                        return await edits.end(store, info, ending(error))
                    return info.status not in GOING
            return hopeless
        return False

    def _release(self, run: Execution) -> None:
        run.stop("", self._grace, Released("The worker let go of the run."))


async def _end_if_deadly(store: Store, thread: str) -> None:
    """Or one run could kill every worker in turn."""
    if (held := await look_up(store, thread, None)) and (crashes := await count_crashes(store, thread)) >= MOST_CRASHES:
        info = await until_released(store, held)
        if info and (info.status, info.length) == ("crashed", held.length):
            await give_up(store, info, crashes)


def _told(words: str, error: BaseException, **retry: Any) -> ApplicationError:
    """What Temporal hears of an error, whose own message may quote a prompt. A benign one logs no traceback."""
    return ApplicationError(words, type=type(error).__name__, category=ApplicationErrorCategory.BENIGN, **retry)


async def _beat() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS / 2)
        activity.heartbeat()
