"""Debian's docker-registry on loopback, with TLS, and images that are pushed to it by hand."""

import gzip
import hashlib
import json
import shutil
import ssl
import subprocess
from contextlib import contextmanager, suppress

import httpx

from goldcage_core.dockerfile.stages import ARCHITECTURE
from tests.support.certificates import certificate
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until

_OCI = "application/vnd.oci.image"
USER, PASSWORD = "operator", "registry-password"
_BCRYPT = "$2b$04$HFBwXBuoJAavhqKUqH8PQOFpfOIYW4ia1nLutlQ7l3lM4Npk0ZHNO"


class Registry:
    def __init__(self, host, trust, client):
        self.host, self.trust, self._client = host, trust, client

    def push(self, name, layers, architecture=ARCHITECTURE, descriptor=(), **settings):
        """Takes each layer as a tar's bytes, and gives the manifest's descriptor."""
        path, _, tag = name.partition(":")
        config = {"os": "linux", "architecture": architecture, "config": settings}
        config["rootfs"] = {"type": "layers", "diff_ids": list(map(_digest, layers))}
        blobs = [
            self._blob(path, "layer.v1.tar+gzip", gzip.compress(layer, 1)) | dict(descriptor)
            for layer in layers
        ]
        described = self._blob(path, "config.v1+json", json.dumps(config).encode())
        pushed = self._manifest(path, tag, "manifest", config=described, layers=blobs)
        return pushed | {"platform": {"os": "linux", "architecture": architecture}}

    def push_index(self, name, manifests):
        return self._manifest(*name.split(":"), "index", manifests=manifests)

    def _blob(self, path, kind, content):
        place = httpx.URL(self._client.post(f"/v2/{path}/blobs/uploads/").headers["location"])
        place = place.copy_add_param("digest", _digest(content))
        self._client.put(place, content=content).raise_for_status()
        return {"mediaType": f"{_OCI}.{kind}", "digest": _digest(content), "size": len(content)}

    def _manifest(self, path, tag, kind, **fields):
        media = f"{_OCI}.{kind}.v1+json"
        content = json.dumps({"schemaVersion": 2, "mediaType": media, **fields}).encode()
        place = f"/v2/{path}/manifests/{tag or 'latest'}"
        self._client.put(place, content=content, headers={"content-type": media}).raise_for_status()
        return {"mediaType": media, "digest": _digest(content), "size": len(content)}


@contextmanager
def serving(folder):
    assert shutil.which("docker-registry"), "install the package docker-registry"
    public, key = certificate(folder)
    host = f"127.0.0.1:{free_port()}"
    (folder / "passwords").write_text(f"{USER}:{_BCRYPT}\n")
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": host, "tls": {"certificate": str(public), "key": str(key)}},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "passwords")}},
        "validation": {"manifests": {"urls": {"allow": [".*"]}}},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    argv = ["setpriv", "--pdeathsig=KILL", "docker-registry", "serve", folder / "config.yml"]
    options = {"verify": ssl.create_default_context(cafile=public), "trust_env": False}
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(argv, stdout=log, stderr=log) as server,
        httpx.Client(
            base_url=f"https://{host}", auth=(USER, PASSWORD), timeout=WAIT, **options
        ) as client,
    ):

        def answers():
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(httpx.TransportError):
                return client.get("/v2/").is_success

        try:
            until(answers, "the registry to start")
            yield Registry(host, public, client)
        finally:
            server.kill()


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
