"""Serves the console's own files. Only those of the sign-in page are served without a key."""

import functools
import hashlib
from importlib.resources import files

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from goldcage_servers.gateway.problems import Problem

router = APIRouter(include_in_schema=False)

PUBLIC = frozenset(
    {"/", "/console", "/console/", "/console/base.css", "/console/icon.svg", "/console/sign-in.js"}
)

# With no Trusted Types policy allowed, no string can become markup or script, even by mistake.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}


@functools.cache
def _files() -> dict[str, tuple[bytes, str]]:
    """Each file's content and tag, by name. A request's path never reaches the file system."""
    root = files("goldcage_servers.console") / "static"
    return {
        prefix + file.name: (data := file.read_bytes(), f'"{hashlib.sha256(data).hexdigest()}"')
        for prefix, folder in (("", root), ("app/", root / "app"))
        for file in folder.iterdir()
        if file.name.rpartition(".")[2] in _MEDIA_TYPES
    }


def _serve(name: str, request: Request) -> Response:
    if name not in _files():
        raise Problem(404, "the console has no such file")
    content, tag = _files()[name]
    headers = _HEADERS | {"ETag": tag}
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])


@router.get("/")
@router.get("/console/")
async def to_console(request: Request) -> Response:
    """Redirects to the console."""
    # Relative, so that it holds behind a proxy that adds a prefix.
    return RedirectResponse("../console" if request.url.path.endswith("console/") else "console")


@router.get("/console")
async def console_page(request: Request) -> Response:
    """Gives the sign-in page, which loads the rest once the browser has a cookie."""
    return _serve("index.html", request)


@router.get("/console/{name:path}")
async def console_file(name: str, request: Request) -> Response:
    """Gives one of the console's scripts or styles."""
    return _serve(name, request)
