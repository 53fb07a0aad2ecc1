"""A tool's reply, and how a command's output and result are fitted into one."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

import anyio
import anyio.to_thread

from goldcage import AsyncSession
from goldcage_core.contract.displays import Display
from goldcage_core.contract.result import Result
from goldcage_core.errors import GoldcageError
from goldcage_servers.mcp import sizing

SAVING = 3.0
"""Seconds to wait for long output to be saved, as another step may be in the way."""
_IMAGES_NAMED = 16
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_TYPES = ("text/markdown", "text/latex", "application/json", "text/plain")


class Refusal(Exception):
    """A call that is not carried out. Its message is all that the model is told."""


@dataclass
class Reply:
    """What a tool tells the model: paragraphs of text, and images."""

    paragraphs: list[str]
    failed: bool = False
    images: list[tuple[str, bytes]] = field(default_factory=list)
    """Each with its media type."""
    stopped: bool = False
    """Whether the fleet ended the step, which the sandbox may not have outlived."""
    denied: bool = False
    """Whether a worker's policy refused the step, so that it never ran."""
    overdue: bool = False
    """Whether the step that this call began is unfinished."""
    facts: dict[str, str] | None = None
    """For a program, what it would otherwise have to find in the text."""

    def show(self, what: str, image: bytes) -> None:
        kind = sizing.image_type(image)
        room = sizing.IMAGE_BYTES - sum(len(data) for _, data in self.images)
        if kind and len(image) <= room and len(self.images) < sizing.MAX_IMAGES:
            self.images.append((kind, image))
        else:
            self.paragraphs.append(
                f"{what} ({len(image):,} bytes) is not shown: a reply holds {sizing.MAX_IMAGES} "
                f"images and {sizing.IMAGE_BYTES:,} bytes of them. Make fewer, or smaller ones."
            )

    def show_images(self, result: Result) -> None:
        images = [image for each in result.displays if (image := _image_of(each))]
        for number, image in enumerate(images[:_IMAGES_NAMED], 1):
            self.show(f"Image {number}", image)
        if more := images[_IMAGES_NAMED:]:
            self.paragraphs.append(f"{len(more):,} more images are not shown.")

    async def add(self, texts: Mapping[str, str], room: int, saver: AsyncSession | None) -> None:
        """Adds the named texts in `room` characters. A `saver` keeps all of one that is cut."""
        # Playing a megabyte of redraws would hold up a gateway's other requests.
        plain = await anyio.to_thread.run_sync(_plain, texts)
        sizes = sizing.shares([len(text) for text in plain.values()], room)
        due = anyio.current_time() + SAVING
        for (name, text), size in zip(plain.items(), sizes, strict=True):
            if len(text) > size:
                text = sizing.clip(text, size, await _keep(saver, name, text, due))
            self.paragraphs.append(text if name == "stdout" else f"[{name}]\n{text}")


def displayed_text(result: Result) -> str:
    """Gives a cell's displays that are no images, but for one that only repeats its value."""
    texts = [_text_of(each) for each in result.displays if not _image_of(each)]
    if texts and texts[-1] == result.value:
        texts.pop()
    return "\n".join(texts)


def _image_of(display: Display) -> bytes | None:
    return next((display.raw[kind] for kind in _IMAGE_TYPES if kind in display), None)


def _text_of(display: Display) -> str:
    if kind := next((kind for kind in _TEXT_TYPES if kind in display), None):
        return display.raw[kind].decode(errors="replace")
    return f"[{', '.join(display)} cannot be shown. Make a PNG, or print text.]"


def _plain(texts: Mapping[str, str]) -> dict[str, str]:
    drawn = {name: sizing.plain(text) for name, text in texts.items()}
    return {name: text.removesuffix("\n") for name, text in drawn.items() if text}


async def _keep(session: AsyncSession | None, name: str, text: str, due: float) -> str:
    """Saves long output where the model can search it, as running it again may have effects."""
    path = f"/tmp/outputs/{secrets.token_hex(3)}.{name}"
    if session:
        with anyio.CancelScope(deadline=due):
            try:
                await session.write(path, text.encode())
                return f"They are in {path}: use read_file, or grep."
            except GoldcageError:
                pass
    return "Print less, or send the output to a file."
