"""Counts and latencies, in memory that does not grow with the number of runs."""

import contextlib
import math
import sys
import threading
import time
import tracemalloc
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from longrein._terminal import harmless
from longrein.control.prices import price
from longrein.messages import Usage

MOST_NAMES = 1000  # past this many, new names are counted as "other"
_BUCKETS_PER_E = 25  # so a percentile is within 2%
_BATCH, _NO_BILL = 200, (0, Usage())
_TIMINGS = "runs", "models", "first_token", "tools", "hooks", "timers"
_COUNTS = "statuses", "errors", "retries", "cache", "breakpoints", "sinks", "counters"


class _Timing:
    __slots__ = ("buckets", "errors", "longest", "total")

    def __init__(self) -> None:
        self.buckets: dict[int, int] = {}
        self.errors, self.total, self.longest = 0, 0.0, 0.0

    def summary(self) -> dict[str, float]:
        count = sum(self.buckets.values())
        figures = {"count": count, "errors": self.errors, "mean_ms": self.total / count * 1000}
        for percent in 50, 95, 99:
            seen = 0
            bucket = next(b for b in sorted(self.buckets) if (seen := seen + self.buckets[b]) >= count * percent / 100)
            figures[f"p{percent}_ms"] = min(math.exp((bucket + 0.5) / _BUCKETS_PER_E) / 1e9, self.longest) * 1000
        return {name: round(value, 3) for name, value in {**figures, "max_ms": self.longest * 1000}.items()}


class Metrics:
    """`agent.metrics`, and `ctx.metrics` in a tool or an interceptor. What is recorded here shows in the report."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._timings: dict[str, dict[str, _Timing]] = {kind: {} for kind in _TIMINGS}
        self._counts: dict[str, dict[str, float]] = {kind: {} for kind in _COUNTS}
        # Prices rise in tiers of a request's size, so requests are summed by size and priced only for a report.
        self._bills: dict[tuple[str, str, int], tuple[int, Usage]] = {}
        self._new_times: deque[tuple[str, str, float, bool]] = deque()
        self._new_bills: deque[tuple[str, str, Usage]] = deque()
        self._memory: deque[dict[str, Any]] = deque(maxlen=100)

    def count(self, name: str, by: float = 1) -> None:
        """Adds to a counter of your own."""
        self.add("counters", name, by)

    @contextlib.contextmanager
    def timer(self, name: str) -> Iterator[None]:
        """Times a `with` block under this name."""
        began, failed = time.perf_counter(), True
        try:
            yield
            failed = False
        finally:
            self.record("timers", name, time.perf_counter() - began, failed)

    def snapshot_memory(self, label: str = "") -> None:
        """Notes the process's memory now. The report shows the last 100 of these."""
        self._memory.append(_memory(label))

    def add(self, kind: str, name: str, by: float = 1) -> None:
        counts = self._counts[kind]
        with self._lock:
            if name not in counts and len(counts) >= MOST_NAMES:
                name = "other"
            counts[name] = counts.get(name, 0) + by

    def record(self, kind: str, name: str, seconds: float, failed: bool = False) -> None:
        self._new_times.append((kind, name, seconds, failed))
        if len(self._new_times) > _BATCH:
            self._fold()

    def bill(self, provider: str, model: str, usage: Usage) -> None:
        self._new_bills.append((provider, model, usage))  # each comes with a time, so it is folded with those

    def _fold(self) -> None:
        """Sums in batches, which takes a fraction of the time that it would one by one in the middle of a run."""
        with self._lock:
            while self._new_times:
                kind, name, seconds, failed = self._new_times.popleft()
                timings, bucket = self._timings[kind], int(math.log(seconds * 1e9 + 1) * _BUCKETS_PER_E)
                if not (timing := timings.get(name)):
                    timing = timings.setdefault(name if len(timings) < MOST_NAMES else "other", _Timing())
                timing.buckets[bucket] = timing.buckets.get(bucket, 0) + 1
                timing.total += seconds
                timing.errors += failed
                if seconds > timing.longest:
                    timing.longest = seconds
            while self._new_bills:
                provider, model, usage = self._new_bills.popleft()
                count, total = self._bills.get(key := (provider, model, (usage.input_tokens - 1) // 4000), _NO_BILL)
                self._bills[key] = count + 1, total + usage

    def report(self, prices: Mapping[str, tuple[float, float]]) -> "Report":
        self._fold()
        with self._lock:
            report = Report({kind: {name: t.summary() for name, t in ts.items()} for kind, ts in self._timings.items()})
            report |= {kind: dict(counts) for kind, counts in self._counts.items()}
            bills = dict(self._bills)
        costs: dict[str, float] = {}
        unpriced, total = set(), Usage()
        for (provider, model, _), (count, usage) in bills.items():
            total += usage
            typical = Usage(*(tokens / count for tokens in msgspec.structs.astuple(usage)))
            if (each := price(provider, model, typical, prices)) is None:
                unpriced.add(model)
            else:
                costs[model] = round(costs.get(model, 0) + each * count, 8)
        report["tokens"] = msgspec.structs.asdict(total)
        report["cost"] = {"usd": round(sum(costs.values()), 8), "by_model": costs, "unpriced": sorted(unpriced)}
        report["memory"] = [*self._memory, _memory("now")]
        return report


def _memory(label: str) -> dict[str, Any]:
    import psutil

    megabytes = round(psutil.Process().memory_info().rss / 2**20, 1)
    figures = {"label": label, "at": time.time(), "rss_mb": megabytes, "python_blocks": sys.getallocatedblocks()}
    if tracemalloc.is_tracing():
        figures["traced_mb"] = round(tracemalloc.get_traced_memory()[0] / 2**20, 1)
    return figures


class Report(dict[str, Any]):
    """A dict of plain values, ready for JSON, that prints as a table."""

    def __str__(self) -> str:
        rows = [["", "", "count", "errors", "p50 ms", "p95 ms", "p99 ms", "max ms"]]
        for kind in _TIMINGS:
            for name, figures in self[kind].items():
                times = [f"{figures[f'{column}_ms']:,.1f}" for column in ("p50", "p95", "p99", "max")]
                rows.append([kind.replace("_", " "), name, f"{figures['count']:,}", f"{figures['errors']:,}", *times])
        widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
        lines = ["  ".join(f"{cell:{'<' if i < 2 else '>'}{widths[i]}}" for i, cell in enumerate(row)) for row in rows]
        cost = self["cost"]
        facts = {kind: ", ".join(f"{k} {v:,}" for k, v in self[kind].items() if v) for kind in (*_COUNTS, "tokens")}
        facts["cost"] = f"${cost['usd']:,.4f}" + "".join(f", no price for {model}" for model in cost["unpriced"])
        facts["memory"] = ", ".join(f"{shot['label']} {shot['rss_mb']} MB".strip() for shot in self["memory"][-5:])
        return harmless("\n".join([*lines, "", *(f"{kind:<12} {text}" for kind, text in facts.items() if text)]))
