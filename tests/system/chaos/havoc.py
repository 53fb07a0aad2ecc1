"""The fleet under test, and all that is done to it."""

import json
import random
import sched
import signal
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from goldcage_core.ledger.redis.connection import _script
from tests.support.fleet import Process
from tests.support.proxy import Proxy
from tests.support.waiting import until

WORKERS = 3
LEASE = 4
WARM = 1


@dataclass
class Post:
    """A place for one process, which reaches Redis through its own proxy."""

    arguments: tuple
    proxy: Proxy
    process: Process | None = None

    @property
    def ready(self):
        return self.process.process.poll() is None and ' ready"' in self.process.log


class Havoc:
    """Faults overlap: each is undone after a time of its own, while later ones are made."""

    def __init__(self, redis, fleet, stack, seed):
        self.done = Counter()
        self._redis, self._fleet = redis, fleet
        self._order, self._chance = random.Random(seed), random.Random(seed)
        self._later = sched.scheduler()
        self._round = []

        def proxy():
            return stack.enter_context(Proxy(redis.port))

        self.callers = proxy()
        worker = ("worker", "--risk", "medium", "--slots", 2)
        self.workers = [Post(worker, proxy()) for _ in range(WORKERS)]
        self.control = Post(("control",), proxy())
        self.posts = [*self.workers, self.control]
        self.proxies = [self.callers, *(post.proxy for post in self.posts)]
        self.faults = {
            "workers killed": self._kill_worker,
            "workers frozen": self._freeze_worker,
            "workers drained": self._drain_worker,
            "controls killed": self._kill_control,
            "Redis killed": self._kill_redis,
            "links cut": lambda: self._part(Proxy.cut),
            "links silenced": lambda: self._part(Proxy.silence),
            "resets of every connection": self._reset,
            "spells of dropped replies": self._drop_replies,
        }

    @property
    def calm(self):
        return self._later.empty() and all(post.ready for post in self.posts)

    def tend(self):
        """Undoes what is due, and restarts what has ended, as a service manager would."""
        self._later.run(blocking=False)
        if self._redis.process.poll() is not None:
            return
        for post in self.posts:
            if post.process is None or post.process.process.poll() is not None:
                env = {
                    "GOLDCAGE_REDIS_URL": post.proxy.url,
                    "GOLDCAGE_WORKER_LEASE": LEASE,
                    "GOLDCAGE_WORKER_WARM": WARM,
                    "GOLDCAGE_WORKER_GRACE": 0.2,
                }
                post.process = self._fleet.start(*post.arguments, env=env)

    def strike(self):
        """Makes the next fault, if it can be made now. Every kind comes once in each round."""
        self._round = self._round or self._order.sample(list(self.faults), len(self.faults))
        if self._redis.process.poll() is not None or not any(post.ready for post in self.workers):
            return False
        name = self._round.pop()
        self.faults[name]()
        self.done[name] += 1
        return True

    def _victim(self):
        """A worker in the middle of an action, if one soon is: an idle one has nothing to lose."""
        ready = [post for post in self.workers if post.ready] or self.workers
        with suppress(AssertionError):
            ready = until(lambda: self._acting(ready), seconds=2)
        return self._chance.choice(ready)

    def _acting(self, posts):
        redis = self._redis.client
        running = redis.zrange("goldcage:leases:medium", 0, -1)
        records = (json.loads(redis.get(b"goldcage:job:" + job_id)) for job_id in running)
        attempts = (record["attempts"][-1] for record in records)
        acting = " ".join(attempt["worker"] for attempt in attempts if "began" in attempt)
        return [post for post in posts if f"-{post.process.pid}-" in acting]

    def _after(self, least, most, undo, *arguments):
        self._later.enter(self._chance.uniform(least, most), 0, undo, arguments)

    def _kill_worker(self):
        self._victim().process.kill()

    def _freeze_worker(self):
        process = self._victim().process
        process.signal(signal.SIGSTOP)
        self._after(LEASE / 2, LEASE * 1.5, process.signal, signal.SIGCONT)

    def _drain_worker(self):
        self._victim().process.signal(signal.SIGTERM)

    def _kill_control(self):
        self.control.process.kill()

    def _kill_redis(self):
        self._redis.kill()
        long = self._chance.random() < 0.2
        self._after(*((LEASE, LEASE * 1.5) if long else (0, 1)), self._redis.start)

    def _part(self, fault):
        proxy = self._chance.choice([self.callers, *[self._victim().proxy] * 2])
        fault(proxy)
        self._after(LEASE / 2, LEASE * 1.5, proxy.mend)

    def _reset(self):
        for proxy in self.proxies:
            proxy.reset()

    def _drop_replies(self):
        self.callers.drop_reply(_script("submit")[0].encode(), b"created")
        proxy = self._victim().proxy
        proxy.drop_reply(b"fetch", b"goldcage.run")
        for script in ("claim", "begin", "write", "finish"):
            proxy.drop_reply(_script(script)[0].encode(), b"outcome")
