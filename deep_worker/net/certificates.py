"""The root certificates that outside requests trust: the system's and certifi's."""

from __future__ import annotations

import functools
import os
import re
import ssl
from contextlib import suppress
from pathlib import Path


@functools.cache
def root_certificates() -> str | bytes:
    """Return what `tls_context` trusts, for libcurl: the path of a file in memory on Linux, and elsewhere the text.

    libcurl parses one file once for a whole pool. Given text or a folder, it parses everything for each connection.
    """
    import certifi

    system = ssl.get_default_verify_paths()
    texts = [Path(file).read_bytes() for file in (system.cafile, certifi.where()) if file]
    for file in Path(system.capath).glob("[0-9a-f]" * 8 + ".[0-9]") if system.capath else ():  # OpenSSL's names
        with suppress(OSError):  # a link whose certificate was removed
            texts.append(file.read_bytes())
    found = re.findall(rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----[^-]+-----END [A-Z0-9 ]+-----", b"".join(texts))
    roots = b"\n".join(dict.fromkeys(found))
    with suppress(AttributeError, OSError):
        path = f"/proc/self/fd/{os.memfd_create('root certificates')}"
        Path(path).write_bytes(roots)
        return path
    return roots


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Return the certificates to trust, for the SDKs and the other users of httpx."""
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # some Python builds come with no root certificates
    return context
