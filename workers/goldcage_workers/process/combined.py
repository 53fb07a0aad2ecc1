"""Makes one answer of the health checks and the metrics of a worker's several processes."""

import copy
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.samples import Sample

from goldcage_workers.process import channel
from goldcage_workers.process.children import Child

PATIENCE = 5.0
"""Seconds that the children have to answer."""
_TOTALS = ("counter", "histogram")
_INSTANCE = "service_instance_id"
_SAME_IN_ALL = ("goldcage_worker_ready", "process_start_time_seconds", "process_max_fds")
"""Gauges of which a sum would mean nothing. The largest is given."""


class Combined:
    """Asks all of the children at once, for each request to the worker's port."""

    def __init__(self, children: Sequence[Child], risk: str) -> None:
        self._children, self._risk = children, risk
        self._lock = threading.Lock()
        self._totals: dict[str, list[Metric]] = {}
        """Each process's counters as last seen, so that no sum falls when one is silent or dies."""

    def unhealthy(self) -> str | None:
        """A process that is being replaced is no fault, unless all are or the host is to blame."""
        failures = [child.failure for child in self._children]
        causes = [each.cause for each in failures if each and (each.by_the_host or all(failures))]
        return _first([*causes, *self._ask("health").values()])

    def unready(self) -> str | None:
        if any(child.leaving for child in self._children):
            return "draining"
        for child in self._children:
            if not child.standing:
                return failure.cause if (failure := child.failure) else "starting"
        return _first(self._ask("readiness").values())

    def metrics(self) -> Iterator[Metric]:
        with self._lock:
            answers = self._ask("metrics")
            fresh = {name: each for name, each in answers.items() if isinstance(each, list)}
            for name, families in fresh.items():
                self._totals[name] = [each for each in families if each.type in _TOTALS]
            present = {child.id for child in self._children} | fresh.keys()
            gone = [self._totals.pop(name) for name in self._totals.keys() - present]
            self._totals[""] = _summed(gone)
            silent = [each for name, each in self._totals.items() if name not in fresh]
            yield from _summed([*fresh.values(), *silent])
        count = GaugeMetricFamily("goldcage_worker_processes", "Processes serving", labels=["risk"])
        count.add_metric([self._risk], len(fresh))
        yield count

    def _ask(self, topic: channel.Topic) -> dict[str, object]:
        """Returns the answers of those that serve, by their ids."""
        asked = {child.id: child.ask(topic) for child in self._children}
        ends, answers = time.monotonic() + PATIENCE, dict[str, object]()
        for name, future in asked.items():
            try:
                if future:
                    answers[name] = future.result(max(0, ends - time.monotonic()))
            except TimeoutError:
                answers[name] = f"process {name} does not answer"
            except EOFError:
                pass  # It has ended.
        return answers


def _first(problems: Iterable[object]) -> str | None:
    return next((str(each) for each in problems if each), None)


def _of_the_worker(sample: Sample) -> Sample:
    """Leaves one `target_info`, as a query that joins with it needs."""
    if instance := sample.labels.get(_INSTANCE):
        return sample._replace(labels=sample.labels | {_INSTANCE: instance.rpartition(".")[0]})
    return sample


def _summed(processes: Iterable[list[Metric]]) -> list[Metric]:
    families: dict[str, tuple[Metric, dict[object, Sample]]] = {}
    for each in processes:
        for family in each:
            _, samples = families.setdefault(family.name, (copy.copy(family), {}))
            for sample in map(_of_the_worker, family.samples):
                add = max if sample.name in _SAME_IN_ALL or sample.name.endswith("_info") else sum
                key = sample.name, frozenset(sample.labels.items())
                values = [sample.value, *([samples[key].value] if key in samples else [])]
                samples[key] = sample._replace(value=add(values))
    for family, samples in families.values():
        family.samples = list(samples.values())
    return [family for family, _ in families.values()]
