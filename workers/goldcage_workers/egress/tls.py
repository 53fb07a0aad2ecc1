"""Both sides of TLS: our own authority towards the action, the world's towards the server."""

import os
import ssl
import sys
import threading
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from goldcage_core.config.text_files import ascii_only
from goldcage_core.errors import ConfigError

THREAD_NAME = "egress"
Key = ec.EllipticCurvePrivateKey

_asked = threading.local()
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)
_LIFE = timedelta(days=365)
_ROOT_LIFE = 20 * _LIFE
"""Copies of copies can outlast any one snapshot."""


class Authority:
    """A certificate authority of one attempt's own, under a root that its sandbox trusts.

    Programs in a restored sandbox have loaded the root already, so it comes from `saved_root`.
    Only that sandbox's ancestors and their copies trust it. The authority's own key is never
    serialised.
    """

    def __init__(self, saved_root: str | None = None) -> None:
        if saved_root is None:
            self._root_key = _new_key()
            self._root = _authority(self._root_key, self._root_key, None)
        else:
            key = load_pem_private_key(saved_root.encode(), None)
            if not isinstance(key, ec.EllipticCurvePrivateKey):
                raise ValueError("the root's key is of another kind")
            self._root_key, self._root = key, x509.load_pem_x509_certificate(saved_root.encode())
        self.pem = self._root.public_bytes(Encoding.PEM)
        self._key = _new_key()
        self._own = _authority(self._key, self._root_key, self._root.subject)
        self.posing_as = lru_cache(maxsize=32)(self._context)

    def save_root(self) -> str:
        return (_private_pem(self._root_key) + self.pem).decode()

    def _context(self, host: str) -> ssl.SSLContext:
        try:
            name: x509.GeneralName = x509.IPAddress(ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        key = _new_key()
        certificate = (
            _certificate(_named("Goldcage proxy"), key, self._own.subject, self._key, _LIFE)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
        context.num_tickets = 0
        context.set_alpn_protocols(["http/1.1"])
        context.sni_callback = _note_name
        # `ssl` loads keys only from a path, and this one is on no disk.
        with open(os.memfd_create("egress"), "wb") as file:
            file.write(_private_pem(key))
            file.writelines(each.public_bytes(Encoding.PEM) for each in (certificate, self._own))
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


def _authority(key: Key, signer: Key, root: x509.Name | None) -> x509.Certificate:
    """Certifies an authority under `root`, or a root if that is None."""
    name = _named(f"Goldcage egress {os.urandom(4).hex()}")
    depth, life = (0, _LIFE) if root else (1, _ROOT_LIFE)
    return (
        _certificate(name, key, root or name, signer, life)
        .add_extension(x509.BasicConstraints(ca=True, path_length=depth), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .sign(signer, hashes.SHA256())
    )


def _certificate(
    subject: x509.Name, key: Key, issuer: x509.Name, signer: Key, life: timedelta
) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder(
            issuer_name=issuer,
            subject_name=subject,
            public_key=public,
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + life,
        )
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(signed_by, critical=False)
    )


def _new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def _private_pem(key: Key) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _note_name(_socket: object, name: str | None, _context: object) -> None:
    _asked.name = name


def name_asked_for() -> str | None:
    """The TLS name in the handshake that this thread answered, if it had one."""
    return getattr(_asked, "name", None)


@cache
def keep_names_off_stderr() -> None:
    """`ssl` fails a handshake whose name is not ASCII, and prints that name: the action's text."""
    usual = sys.unraisablehook

    def hook(event: Any) -> None:
        ours = threading.current_thread().name == THREAD_NAME
        if not (ours and event.exc_type is UnicodeDecodeError):
            usual(event)

    sys.unraisablehook = hook


def verifying(
    ca_file: Path | None, table: str = "egress", also: tuple[Path, ...] = ()
) -> ssl.SSLContext:
    """The TLS context for connections to servers. A changed file is read again.

    `also` has the files, or folders, of authorities that a package manager trusts.
    """
    try:
        others = tuple((path, path.stat().st_mtime_ns) for path in also if path.exists())
        return _verifying(ca_file, ca_file.stat().st_mtime_ns if ca_file else 0, others)
    except (ssl.SSLError, ValueError):
        raise ConfigError(f"[{table}] ca_file: {ca_file} holds no PEM certificate") from None
    except OSError as error:
        raise ConfigError(f"[{table}] ca_file: cannot read {ca_file}: {error.strerror}") from None


@lru_cache(maxsize=8)
def _verifying(
    ca_file: Path | None, _version: int, others: tuple[tuple[Path, int], ...]
) -> ssl.SSLContext:
    # Not create_default_context, which writes session keys to wherever SSLKEYLOGFILE says.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    context.set_alpn_protocols(["http/1.1"])
    if ca_file:
        context.load_verify_locations(cadata=ascii_only(ca_file.read_bytes()) or "\n")
    for path, _ in others:
        try:
            context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
        except OSError:
            raise ConfigError(
                f"a package manager on the worker trusts {path}, which has no readable certificate"
            ) from None
    return context
