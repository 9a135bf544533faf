"""A self-signed certificate, since browsers allow the camera only on localhost or over TLS."""

import datetime
import ipaddress
import socket
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from signlens.core.cache import get_cache_directory
from signlens.core.errors import translate_os_errors
from signlens.core.files import write_atomically

_VALIDITY = datetime.timedelta(days=365)  # Apple rejects more than 825 days
_RENEWAL_MARGIN = datetime.timedelta(days=30)
_CLOCK_SKEW = datetime.timedelta(days=1)
_PEM = serialization.Encoding.PEM


def ensure_certificate(host: str = "localhost") -> tuple[Path, str]:
    """Return a PEM file with a certificate and its key, and the certificate's SHA-256 fingerprint.

    The file is cached, because browsers warn about each new certificate. It is replaced when it is
    about to expire, or does not cover `host`, the host name or an IPv4 address of this computer.
    """
    path = get_cache_directory("tls") / "server.pem"
    hostname = socket.gethostname()
    names = ["localhost", host, hostname, f"{hostname.partition('.')[0]}.local"]
    required_names = _parse_names([*names, *_list_addresses(socket.AF_INET)])
    certificate = _load_certificate(path, required_names)
    if certificate is None:
        # IPv6 privacy addresses change daily, so they are included but never force a replacement.
        certificate = _create_certificate(
            path, required_names | _parse_names(_list_addresses(socket.AF_INET6))
        )
    with translate_os_errors(path.parent):
        for unused_path in set(path.parent.glob("[!.]*.pem")) - {path}:
            unused_path.unlink(missing_ok=True)
    return path, certificate.fingerprint(hashes.SHA256()).hex(":")


def _list_addresses(family: socket.AddressFamily) -> list[str]:
    return [
        address.address.partition("%")[0]
        for addresses in psutil.net_if_addrs().values()
        for address in addresses
        if address.family == family
    ]


def _parse_names(hosts: list[str]) -> set[x509.GeneralName]:
    names: set[x509.GeneralName] = set()
    for host in hosts:
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            if host and host.isascii():
                names.add(x509.DNSName(host))
        else:
            if not address.is_unspecified:
                names.add(x509.IPAddress(address))
    return names


def _load_certificate(path: Path, required_names: set[x509.GeneralName]) -> x509.Certificate | None:
    """Return None if the certificate is missing, damaged, expiring, or lacks one of `required_names`."""
    try:
        content = path.read_bytes()
        serialization.load_pem_private_key(content, password=None)
        certificate = x509.load_pem_x509_certificate(content)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (OSError, ValueError, x509.ExtensionNotFound):
        return None
    now = datetime.datetime.now(datetime.UTC)
    is_valid = certificate.not_valid_before_utc < now < certificate.not_valid_after_utc - _RENEWAL_MARGIN
    return certificate if is_valid and required_names <= set(names) else None


def _create_certificate(path: Path, names: set[x509.GeneralName]) -> x509.Certificate:
    now = datetime.datetime.now(datetime.UTC)
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "signlens")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _VALIDITY)
        .add_extension(x509.SubjectAlternativeName(sorted(names, key=repr)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    private_key = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with write_atomically(path) as temporary_path:
        temporary_path.touch()
        temporary_path.chmod(0o600)
        temporary_path.write_bytes(certificate.public_bytes(_PEM) + private_key)
    return certificate
