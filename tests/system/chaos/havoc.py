"""The fleet under test, and all that is done to it."""

import itertools
import json
import math
import random
import sched
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from goldcage_core.ledger.redis import library
from goldcage_core.ledger.redis.urls import SOCKET_TIMEOUT
from tests.support.fleet import Process
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.system.chaos.evidence import Harm
from tests.system.chaos.judgement import KILLED

WORKERS = 3
LEASE = 4
WARM = 1
OUTAGES = (1.5 * LEASE, 2 * LEASE, 60, 1.5 * LEASE, 3 * LEASE, 2 * LEASE)
"""Seconds of Redis's long absences, in turn. A short run has only the first two."""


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

    def __init__(self, redis, store, fleet, stack, seed):
        self.done, self.harms = Counter(), []
        self._redis, self._store, self._fleet = redis, store, fleet
        self._outages, self._redis_away = itertools.cycle(OUTAGES), False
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
            KILLED: self._kill_worker,
            "workers frozen": self._freeze_worker,
            "workers drained": self._drain_worker,
            "controls killed": self._kill_control,
            "Redis killed": self._kill_redis,
            "Redis paused for longer than a lease": self._pause_redis,
            "the store away": self._hide_store,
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
        if self._redis_away:
            return
        for post in self.posts:
            if post.process is None or post.process.process.poll() is not None:
                env = {
                    "GOLDCAGE_REDIS_URL": post.proxy.url,
                    "GOLDCAGE_WORKER_LEASE": LEASE,
                    "GOLDCAGE_WORKER_WARM": WARM,
                    "GOLDCAGE_WORKER_GRACE": 0.2,
                    "GOLDCAGE_WEBHOOKS_TIMEOUT": 5,
                }
                post.process = self._fleet.start(*post.arguments, env=env)

    def strike(self):
        """Makes the next fault, if it can be made now. Every kind comes once in each round."""
        self._round = self._round or self._order.sample(list(self.faults), len(self.faults))
        if self._redis_away or not any(post.ready for post in self.workers):
            return False
        name = self._round.pop()
        self.faults[name]()
        self.done[name] += 1
        return True

    def _victim(self):
        """A worker in the middle of an action, if one soon is: an idle one has nothing to lose."""
        ready = [post for post in self.workers if post.ready] or self.workers
        ready = self._holding(ready) or ready
        with suppress(AssertionError):
            ready = until(lambda: self._acting(ready), seconds=2)
        return self._chance.choice(ready)

    def _holding(self, posts):
        """Those that hold a durable session."""
        redis = self._redis.client
        held = redis.zrange("goldcage:index:sessions:open:medium", 0, -1)
        records = (json.loads(redis.get(b"goldcage:session:" + each)) for each in held)
        holders = " ".join(record["worker"] for record in records if record.get("durable"))
        return [post for post in posts if f"-{post.process.pid}-" in holders]

    def _acting(self, posts):
        redis = self._redis.client
        queues = redis.smembers("goldcage:queues") | {b"medium"}
        running = redis.zunion([b"goldcage:leases:" + queue for queue in queues])
        records = (json.loads(redis.get(b"goldcage:job:" + job_id)) for job_id in running)
        attempts = (record["attempts"][-1] for record in records if "op" not in record)
        acting = " ".join(attempt["worker"] for attempt in attempts if "began" in attempt)
        return [post for post in posts if f"-{post.process.pid}-" in acting]

    def _after(self, least, most, undo, *arguments):
        self._later.enter(self._chance.uniform(least, most), 0, undo, arguments)

    def _harm(self, post, fault, seconds=math.inf):
        """Notes that the worker may lose what it holds, and gives its process."""
        # It may take a socket's timeout to notice that the trouble is over.
        now = time.time()
        self.harms.append(Harm(post.process.pid, fault, now, now + seconds + SOCKET_TIMEOUT))
        return post.process

    def _kill_worker(self):
        self._harm(self._victim(), KILLED).kill()

    def _freeze_worker(self):
        process = self._harm(self._victim(), "frozen", LEASE * 1.5)
        process.signal(signal.SIGSTOP)
        self._after(LEASE / 2, LEASE * 1.5, process.signal, signal.SIGCONT)

    def _drain_worker(self):
        self._harm(self._victim(), "drained").signal(signal.SIGTERM)

    def _kill_control(self):
        self.control.process.kill()

    def _kill_redis(self):
        long = self._chance.random() < 0.5
        self._take_redis(self._redis.kill, self._redis.start, next(self._outages) if long else 0.5)

    def _pause_redis(self):
        self._take_redis(self._redis.pause, self._redis.resume, next(self._outages))

    def _take_redis(self, take, give_back, seconds):
        def undo():
            give_back()
            self._redis_away = False

        self._victim()  # So that an action is under way.
        self._redis_away = True
        take()
        self._after(seconds, seconds, undo)

    def _hide_store(self):
        """As when a mount is away."""
        if self._store.exists():
            hidden = self._store.rename(self._store.with_name("away"))
            self._after(LEASE / 2, LEASE * 2, hidden.rename, self._store)

    def _part(self, fault):
        proxy = self.callers
        if self._chance.random() < 2 / 3:
            self._harm(post := self._victim(), "cut off", LEASE * 1.5)
            proxy = post.proxy
        fault(proxy)
        self._after(LEASE / 2, LEASE * 1.5, proxy.mend)

    def _reset(self):
        for proxy in self.proxies:
            proxy.reset()

    def _drop_replies(self):
        self.callers.drop_reply(library.script("submit")[0].encode(), b"created")
        proxy = self._victim().proxy
        proxy.drop_reply(b"BLPOP", b"mq:medium")
        proxy.drop_reply(b"fetch", b"goldcage.run")
        for script in ("claim", "begin", "write", "finish"):
            proxy.drop_reply(library.script(script)[0].encode(), b"outcome")
