"""A sandbox that runs steps, new or restored, with its stepper and its egress proxy."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from goldcage_core.contract.options import USUAL_CWD, USUAL_USER
from goldcage_core.policy import Profile
from goldcage_workers.agent_link.sandbox import Sandbox, Shape
from goldcage_workers.agent_link.saved_files import SavedFiles
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.snapshots.notes import Notes
from goldcage_workers.snapshots.store import Saved

if TYPE_CHECKING:
    from goldcage_workers.egress import EgressProxy
    from goldcage_workers.egress.tally import Observer


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How a sandbox is to be set up, and who answers for it."""

    shape: Shape
    env: Mapping[str, str] = field(default_factory=dict)
    user: str = USUAL_USER
    cwd: str = USUAL_CWD
    profile: Profile | None = None
    tools: Sequence[str] | None = None
    observer: "Observer | None" = None
    guard: Callable[[Sandbox | None, bool], object] = lambda sandbox, networked: None
    """Hears of the sandbox before its agent does anything, and may raise. None takes it back."""
    on_end: Callable[[], object] | None = None


class SessionSandbox:
    """A sandbox with all that it takes to run steps in it, and to save it.

    It takes the sandbox from `take`. If making it raises, it leaves nothing behind. With `notes`
    it comes from a snapshot: from its memory image, unless `memory_lost` says why not.
    """

    def __init__(
        self,
        setup: Setup,
        take: Callable[[], Sandbox],
        *,
        notes: Notes | None = None,
        copy: bool = False,
        memory_lost: str | None = None,
    ) -> None:
        self.setup, self.memory_lost = setup, memory_lost
        self.notes = notes = notes or Notes()
        self.parent: Saved | None = None
        """The snapshot that it came from, or last made. The next stores what that one lacks."""
        self.env = {**notes.env, **setup.env}
        self.proxy: EgressProxy | None = None
        memory = None if memory_lost else notes.memory
        restored: dict[str, Any] = {}
        if memory:
            restored = {"restored": memory.stepper, "copy": copy}
        elif memory_lost:
            restored = {"variables_lost": memory_lost, "interpreters": notes.interpreters}
        with ExitStack() as stack:
            if setup.profile and setup.profile.networked:
                from goldcage_workers import egress  # Slow to load, and seldom needed.

                self.proxy = stack.enter_context(
                    egress.EgressProxy(
                        setup.profile, observer=setup.observer, inherited=notes.proxy, copy=copy
                    )
                )
            proxy = self.proxy
            self.fixed_env = proxy.env if proxy else {}
            self.sandbox = take()
            stack.callback(self.sandbox.destroy)
            stack.callback(setup.guard, None, False)
            setup.guard(self.sandbox, proxy is not None)
            self.stepper = Stepper(
                self.sandbox,
                env={**self.env, **self.fixed_env},
                user=setup.user,
                cwd=setup.cwd,
                egress=proxy.serve if proxy else None,
                trust=proxy.trust if proxy else b"",
                network_files=proxy.files if proxy else None,
                on_end=setup.on_end,
                **restored,
            )
            stack.callback(self.stepper.close)
            self.files = SavedFiles(self.stepper, setup.shape, notes.layers if memory else ())
            self._stack = stack.pop_all()

    def drop_carried(self) -> None:
        """Lets the snapshot's processes run on unheard, for a copy that has no jobs for them."""
        for key in list(self.stepper.carried):
            self.stepper.drop(key, kill=key not in self.notes.processes)

    def destroy(self) -> None:
        self.sandbox.kill()
        self._stack.close()
