"""Callers whose durable sessions count their steps, in memory and in a file."""

import itertools
import json
import random
import threading
from contextlib import suppress

from goldcage import Action, Client, GoldcageError
from tests.support.waiting import until
from tests.system.chaos.evidence import Count, Counted
from tests.system.chaos.producers import PATIENCE

PROFILES = (None, None, "outside")
"""One for each session. The steps of the last are unsafe to repeat."""
PAUSE_EVERY = 20

# It sleeps between the two counts, so that most faults find it half done.
_STEP = """import json, time
globals().setdefault('seen', []).append({number})
time.sleep({seconds:.3f})
with open('count', 'a') as file:
    print({number}, file=file)
print(json.dumps([seen, list(map(int, open('count')))]))
"""


class Counters:
    """Each session also has a process, which must outlast every fault once it has been saved."""

    def __init__(self, url, steps, seed):
        self.sessions, self._steps = [], steps
        self._cage, self._allowed, self._over = Client(url), 0, False
        self._changed = threading.Condition()
        self._threads = [
            threading.Thread(
                target=self._count, args=[profile, random.Random(f"{seed}:{at}")], daemon=True
            )
            for at, profile in enumerate(PROFILES)
        ]

    @property
    def acknowledged(self):
        return sum(step.status == "succeeded" for each in self.sessions for step in each.steps)

    @property
    def busy(self):
        return self.acknowledged < self._steps and any(each.is_alive() for each in self._threads)

    def start(self):
        """Returns once the sessions are open, so that they meet the first fault too."""
        for thread in self._threads:
            thread.start()
        until(lambda: sum(bool(each.id) for each in self.sessions) == len(PROFILES), "sessions")

    def allow(self, share):
        """Lets them take that share of their steps, so that a short run has some in each fault."""
        with self._changed:
            self._allowed = min(1, share) * self._steps
            self._changed.notify_all()

    def finish(self):
        """Has each take one more step, which shows what the last faults left, and close."""
        with self._changed:
            self._over = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(2 * PATIENCE)

    def close(self):
        self._cage.close()

    def _count(self, profile, chance):
        self.sessions.append(counted := Counted(repeatable=profile is None))
        options = {"profile": profile, "labels": {"name": "counter"}, "lifetime": 86_400}
        try:
            with self._cage.session(durable=True, wait=PATIENCE, **options) as session:
                counted.id = session.id
                self._use(session, counted, chance)
        except GoldcageError as error:
            counted.error = str(error)

    def _use(self, session, counted, chance):
        process = runs = None
        for number in itertools.count(1):
            with self._changed:
                self._changed.wait_for(lambda: self._over or self.acknowledged < self._allowed)
                last = self._over
            if not (runs or counted.process_saved):
                with suppress(GoldcageError):
                    process = session.start(Action.command(["sleep", "infinity"]))
            code = _STEP.format(number=number, seconds=chance.uniform(0, 0.2))
            result = session.submit(Action.python(code)).result(PATIENCE)
            seen = json.loads(result.stdout) if result.status == "succeeded" else ((), ())
            attempts = tuple(result.attempts)
            counted.steps.append(Count(number, str(result.status), *seen, attempts, result.error))
            runs = process and process.id in {each.id for each in session.processes()}
            counted.process_saved |= bool(runs and result.status == "succeeded")
            if last:
                counted.process_runs, counted.info = bool(runs), session.info()
                return
            if number % PAUSE_EVERY == 0:
                with suppress(GoldcageError):  # A fault may cost it, as it may any step.
                    session.pause()
