"""`longrein worker`."""

import asyncio
import signal
from pathlib import Path

import click

from longrein.cli import options
from longrein.cli.loading import load_runners


@click.command()
@options.targets
@options.temporal
@options.store
@options.env_file
@click.option("--concurrency", type=click.IntRange(1), default=100, help="Runs at once on each level.  [default: 100]")
@click.option("--grace", type=click.FloatRange(0), default=25, help="Seconds for tools at SIGTERM.  [default: 25]")
def worker(
    targets: tuple[str, ...],
    temporal: str | None,
    task_queue: str,
    store: str | None,
    env_file: Path | None,
    concurrency: int,
    grace: float,
) -> None:
    """Serve these runners until SIGTERM or Ctrl-C, and then drain."""
    from longrein.temporal import Temporal, Worker

    served = load_runners(targets, store, env_file)
    fleet = Worker(served, Temporal(temporal, task_queue=task_queue), concurrency=concurrency, grace=grace)

    async def announce() -> None:
        await fleet.ready.wait()
        click.echo(f"Serving {', '.join(runner.name for runner in served)} on task queue {task_queue}.", err=True)

    async def work() -> None:
        def drain(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C ends it at once
            loop.call_soon_threadsafe(fleet.drain)

        loop = asyncio.get_running_loop()
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, drain)
        announcing = asyncio.create_task(announce())
        try:
            await fleet.run()
        finally:
            announcing.cancel()
            for runner in served:
                await runner.aclose()

    asyncio.run(work())
