"""An action as a request's body. Large content goes ahead of it, in flat memory."""

import time
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from goldcage._backends.http.link import SILENCE, Link, encode
from goldcage_core.contract.action import Action
from goldcage_core.contract.content import Streamed, pieces
from goldcage_core.contract.json_bytes import to_content
from goldcage_core.contract.options import MIB
from goldcage_core.errors import GoldcageError

INLINE = MIB
"""Bytes of an action's content that travel in its JSON."""
FRESH = 300
"""Seconds for which uploads are trusted to be there still."""
SLOWEST = 5 * MIB
"""Bytes a second at which the gateway is expected to move an upload into its job."""


class RequestBody:
    """An action's JSON, and the uploads that it names.

    It is safe to send several times; `close` it once the gateway has answered for good.
    """

    def __init__(self, link: Link, action: Action, patience: float | None = None) -> None:
        self._link, self._patience = link, patience
        self._uploads: list[str] = []
        self._room = INLINE
        self.silence = SILENCE
        try:
            self.json = encode(self._describe(action))
        except BaseException:
            self.close()
            raise
        self._made = time.monotonic()

    @property
    def stale(self) -> bool:
        return time.monotonic() - self._made > FRESH

    def close(self) -> None:
        """Frees the tenant's room for uploads sooner than their expiry would."""
        with suppress(GoldcageError):
            while self._uploads:
                self._link.call("DELETE", f"/v1/files/{self._uploads.pop()}", patience=0, silence=5)

    def _describe(self, action: Action) -> dict[str, Any]:
        contents = [action.source, action.stdin or b"", *action.files.values()]
        if sum(map(len, contents)) <= INLINE:
            return action.to_json()
        bare = BaseModel.model_copy(action, update={"source": b"", "stdin": None, "files": {}})
        described = bare.to_json()
        if action.source:
            described[action.kind] = self._content(action.source, text=action.kind != "wasm")
        if action.stdin is not None:
            described["stdin"] = self._content(action.stdin)
        smallest_first = sorted(action.files.items(), key=lambda file: len(file[1]))
        described["files"] = {name: self._content(content) for name, content in smallest_first}
        return described

    def _content(self, content: bytes | Streamed, text: bool = True) -> object:
        if len(content) <= self._room:
            self._room -= len(content)
            return to_content(bytes(content), text=text)
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(len(content))}
        answer = self._link.patiently(
            lambda: self._link.once("POST", "/v1/files", content=pieces(content), headers=headers),
            self._patience,
        )
        self._uploads.append(answer["id"])
        self.silence += len(content) / SLOWEST
        return {"upload": answer["id"]}
