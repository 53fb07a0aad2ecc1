"""The gateway's keys and the console's sign-ins, of which Redis holds only digests, and tokens.

A key is `gck_ID_SECRET` and a sign-in's token is `gcs_ID_SECRET`, with its key's id. A secret
is 192 random bits, so a plain SHA-256 of it cannot be searched.

A scoped token, `gct_ID_SUBJECT_SECRET`, stands for its key for one session or one upload. It is
kept whole among that subject's annotations, as it is given out again and signs addresses.
"""

import hashlib
import hmac
import re
import secrets
from collections.abc import Iterator
from typing import Any

from goldcage_core.contract.options import DAY, check_name
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_core.ledger.access.annotations import Annotations, Expiry
from goldcage_core.ledger.records import Stored
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.ledger.redis.listener import Listener

VERSION = 2
"""That of a key that expires. An earlier gateway refuses it, rather than honour it for good."""
LASTING = 1
"""The version of a key that never expires."""
LONGEST = 36_525 * DAY
NOTE_USE = 60
"""Seconds for which a key's further uses are not written down."""
SIGN_IN_SECONDS = 12 * 3600
MAX_NOTE = 200

_FORM = re.compile(r"(gck|gcs)_([0-9a-f]{12})_[0-9a-f]{48}")
_TOKEN_FORM = re.compile(r"gct_([0-9a-f]{12})_([0-9a-f]{24})_[0-9a-f]{48}")
_TOKEN = "token:"
_E2B_FORM = re.compile(r"\Ae2b_([0-9a-f]{12})([0-9a-f]{48})\Z")


class Key(Stored):
    """The record of a gateway's key. Times are milliseconds on Redis's clock."""

    version: int
    id: str
    tenant: str
    operator: bool
    note: str = ""
    sha256: str
    created: int
    revoked: int | None = None
    expires: int | None = None
    used: int | None = None
    """When it was last used. It is stored apart, and only `list` and `revoke` fill it in."""
    seconds_left: float | None = None
    """Until it expires, whatever this host's clock says. Only `find` fills it in."""


def id_of(secret: str, *, sign_in: bool = False) -> str | None:
    """Gives the key's id, or None if `secret` does not have the right form."""
    found = _FORM.fullmatch(secret)
    return found[2] if found and found[1] == ("gcs" if sign_in else "gck") else None


def scope_of(token: str) -> tuple[str, str] | None:
    """Gives a scoped token's key id and subject, or None if it does not have the right form."""
    found = _TOKEN_FORM.fullmatch(token)
    return (found[1], found[2]) if found else None


def e2b_spelling(secret: str) -> str:
    """Spells a key as `e2b_` and its digits, the only form that E2B's older SDKs will send."""
    return "e2b_" + secret.removeprefix("gck_").replace("_", "")


def usual_spelling(secret: str) -> str:
    return _E2B_FORM.sub(r"gck_\1_\2", secret)


def gateway_listener(connection: RedisConnection) -> Listener:
    """Makes a listener that also hears `topic(key_id)` when a key or its sign-in ends."""
    return Listener(connection, f"gateway-{secrets.token_hex(8)}", "gateways")


def topic(key_id: str) -> str:
    return f"key:{key_id}"


class Keys:
    """Creates, finds and revokes keys and their sign-ins."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection, self._annotations = connection, Annotations(connection)

    def create(
        self,
        tenant: str = "default",
        *,
        operator: bool = False,
        note: str = "",
        expires_in: float | None = None,
    ) -> tuple[Key, str]:
        """Makes a key, and gives its record and the key itself, which cannot be had again."""
        try:
            check_name(tenant)
        except ValueError as error:
            raise InvalidAction(str(error), field="tenant") from None
        if len(note) > MAX_NOTE or not note.isprintable():
            raise InvalidAction(f"write one line of up to {MAX_NOTE} characters", field="note")
        if expires_in is not None and not 0 < expires_in <= LONGEST:
            raise InvalidAction("give a time in the future, within 100 years", field="expires")
        key_id, version = secrets.token_hex(6), VERSION if expires_in else LASTING
        secret = f"gck_{key_id}_{secrets.token_hex(24)}"
        new = {"version": version, "id": key_id, "tenant": tenant, "operator": operator}
        new |= {"note": note, "sha256": _digest(secret)}
        _, stored = self._connection.script(
            "change_key",
            id=key_id,
            new=new,
            lasts=expires_in and milliseconds(expires_in),
            replicated=True,
        )
        return Key.model_validate_json(stored), secret

    def revoke(self, key_id: str) -> Key:
        """Revokes a key, given its id or the key itself."""
        key_id = usual_spelling(key_id.strip().lower())
        key_id, stored = id_of(key_id) or key_id, None
        if re.fullmatch(r"[0-9a-f]{12}", key_id):
            _, *stored = self._connection.script("change_key", id=key_id, replicated=True)
        if not stored:  # What was given is not quoted, as it may be most of a key.
            raise GoldcageError("no key has that id; `goldcage keys list` shows them")
        used = self._connection.call(
            lambda redis: redis.hget(self._connection.key("apikeys", "used"), key_id)
        )
        return _with_use(stored[0], used)

    def list(self) -> list[Key]:
        """Lists the keys, oldest first, with those that have ended."""
        stored, used = self._connection.call(
            lambda redis: [
                dict(redis.hscan_iter(name, count=500))
                for name in (
                    self._connection.key("apikeys"),
                    self._connection.key("apikeys", "used"),
                )
            ]
        )
        found = (_with_use(record, used.get(key_id)) for key_id, record in stored.items())
        return sorted(found, key=lambda each: each.created)

    def find(self, secret: str, *, sign_in: bool = False) -> Key | None:
        """Finds the key in force that `secret` is, or is a sign-in of, and notes its use."""
        if not (key_id := id_of(secret, sign_in=sign_in)):
            return None
        digest = _digest(secret)
        found = self._in_force(key_id, signin=digest if sign_in else None, sha256=digest)
        return found if found and (sign_in or hmac.compare_digest(found.sha256, digest)) else None

    def token(self, key_id: str, subject: str, expiry: Expiry | None = None) -> str:
        """Gives the token that stands for the key for that subject alone, while both last."""
        new = f"gct_{key_id}_{subject}_{secrets.token_hex(24)}"
        return self._annotations.put_first(subject, _TOKEN + key_id, new, expiry)

    def find_by_token(self, token: str) -> Key | None:
        if not (scope := scope_of(token)):
            return None
        return self._in_force(scope[0], subject=scope[1], token=token)

    def session_tokens(self) -> Iterator[str]:
        return self._annotations.of_all_sessions(_TOKEN)

    def _in_force(self, key_id: str, **proof: Any) -> Key | None:
        answer, *stored = self._connection.script(
            "find_key", id=key_id, every=milliseconds(NOTE_USE), **proof
        )
        if not (stored and stored[0]):
            return None
        found = Key.model_validate_json(stored[0])
        # A later version may restrict a key in a way that this one would not enforce.
        if found.revoked or found.version > VERSION:
            return None
        if found.expires:
            found = found.model_copy(update={"seconds_left": answer["left"] / 1000})
        return found

    def sign_in(self, key_id: str) -> str:
        """Makes a token that stands for the key for a while, so that no browser keeps the key."""
        token = f"gcs_{key_id}_{secrets.token_hex(24)}"
        name = self._connection.key("signin", _digest(token))
        self._connection.call(lambda redis: redis.set(name, key_id, ex=SIGN_IN_SECONDS))
        return token

    def sign_out(self, token: str) -> None:
        if key_id := id_of(token, sign_in=True):
            self._connection.script("change_key", id=key_id, signin=_digest(token))


def _with_use(stored: bytes, used: bytes | str | None) -> Key:
    return Key.model_validate_json(stored).model_copy(update={"used": int(used) if used else None})


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
