"""The proxy of one attempt, or of one session."""

import contextvars
import socket
import threading
import time
from contextlib import suppress
from typing import Any, Self

from goldcage_core.contract.result import EgressDecision
from goldcage_core.policy import Profile, hosts, variables
from goldcage_workers.egress import addresses, tls
from goldcage_workers.egress.conversation import Conversation
from goldcage_workers.egress.downstream import notice
from goldcage_workers.egress.keyring import Keyring
from goldcage_workers.egress.notes import Notes
from goldcage_workers.egress.packages import Packages
from goldcage_workers.egress.refusals import Hangup, Refusal
from goldcage_workers.egress.settings import EgressSettings
from goldcage_workers.egress.sockets import Sockets
from goldcage_workers.egress.tally import UNKNOWN, Observer, Tally, Totals
from goldcage_workers.egress.upstream import Shared
from goldcage_workers.guest import network

MAX_AT_ONCE = 128
_CLOSE_SECONDS = 2.0


class EgressProxy:
    """The HTTP proxy that keeps an action to its profile's grants, and adds its secrets.

    For a restored sandbox, `inherited` is the `notes` of the proxy that it had, so that its running
    programs go on working. A `copy` gets placeholders and an allowance of its own.

    Making one raises `ConfigError` if a secret or a setting cannot be read.
    """

    def __init__(
        self,
        profile: Profile,
        *,
        resolver: addresses.Resolver = addresses.resolve,
        observer: Observer | None = None,
        inherited: dict[str, Any] | None = None,
        copy: bool = False,
    ) -> None:
        options = EgressSettings.load()
        earlier = Notes.read(inherited) if inherited else Notes()
        self._shared = Shared(
            hosts=profile.hosts,
            packages=Packages(profile.packages, options),
            keyring=Keyring(profile.secrets, earlier.placeholders, copy),
            tally=Tally(profile, observer, Totals() if copy else earlier.totals),
            sockets=Sockets(),
            resolver=resolver,
            verifying=tls.verifying(options.ca_file),
            idle=options.idle_timeout,
        )
        self._shared.packages.allow_again(earlier.links)
        self._authority = tls.Authority(earlier.root)
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self.trust = self._authority.pem
        self.env = variables.for_grants(profile.hosts, profile.packages) | self._shared.keyring.env
        places = hosts.places([*profile.hosts, *self._shared.packages.hosts])
        routes = "".join(f"{name} {port}\n" for name, port in places)
        self.files = {**self._shared.packages.files, network.ROUTES: routes.encode()}
        """What the sandbox is told of its grants, by path."""
        tls.keep_names_off_stderr()

    @property
    def decisions(self) -> list[EgressDecision]:
        return self._shared.tally.decisions

    def take_decisions(self) -> list[EgressDecision]:
        return self._shared.tally.take()

    def notes(self) -> dict[str, Any]:
        """Gives JSON for a snapshot. It has a private key but no secret's value: never log it."""
        return Notes(
            root=self._authority.save_root(),
            placeholders=self._shared.keyring.placeholders,
            totals=self._shared.tally.totals(),
            links=self._shared.packages.links_in_use(),
        ).model_dump(mode="json")

    def serve(self, sock: socket.socket) -> None:
        """Takes over one of the action's connections. Never blocks, never raises."""
        shared = self._shared
        try:
            shared.sockets.add(sock)
            self._start(sock)
        except Hangup:
            pass
        except Refusal as refusal:
            shared.tally.decide(UNKNOWN, False, refusal.reason)
            with suppress(OSError):
                sock.send(notice(refusal), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            shared.sockets.close(sock)

    def close(self) -> None:
        """Ends every connection. A thread that is still resolving a name can reach nothing."""
        self._shared.sockets.end()
        deadline = time.monotonic() + _CLOSE_SECONDS
        with self._lock:
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, sock: socket.socket) -> None:
        with self._lock:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if len(self._threads) >= MAX_AT_ONCE:
                raise Refusal(f"the action has {MAX_AT_ONCE} connections open already", 429)
            self._shared.tally.connect()
            thread = threading.Thread(
                target=contextvars.copy_context().run,  # Its log lines name the job.
                args=[Conversation(self._shared, self._authority, sock).run],
                name=tls.THREAD_NAME,
                daemon=True,
            )
            try:
                thread.start()
            except RuntimeError:
                raise Refusal("the worker cannot take another connection now", 503) from None
            self._threads.append(thread)
