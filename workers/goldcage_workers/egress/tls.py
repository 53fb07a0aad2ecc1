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
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from goldcage_core.config.text_files import ascii_only
from goldcage_core.errors import ConfigError

THREAD_NAME = "egress"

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


class Authority:
    """A certificate authority of one attempt's own.

    Trusted by one attempt's sandbox and by nothing else. Its key is never serialised.
    """

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named(f"Goldcage egress {os.urandom(4).hex()}")
        self.pem = (
            self._certificate(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .sign(self._key, hashes.SHA256())
            .public_bytes(Encoding.PEM)
        )
        self.posing_as = lru_cache(maxsize=32)(self._context)

    def _context(self, host: str) -> ssl.SSLContext:
        try:
            name: x509.GeneralName = x509.IPAddress(ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        key = ec.generate_private_key(ec.SECP256R1())
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            self._certificate(_named("Goldcage proxy"), key)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
        context.num_tickets = 0
        context.set_alpn_protocols(["http/1.1"])
        context.sni_callback = _note_name
        # `ssl` loads keys only from a path, and this one is on no disk.
        with open(os.memfd_create("egress"), "wb") as file:
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            file.write(certificate.public_bytes(Encoding.PEM))
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _certificate(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey
    ) -> x509.CertificateBuilder:
        now, public = datetime.now(UTC), key.public_key()
        return x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=public,
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=365),
        ).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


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
