import contextlib
import logging
import threading
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from signlens.cli.options import ModelsOption
from signlens.cli.terminal import print_output, print_status


def serve(
    model: ModelsOption = None,
    host: Annotated[str, Option(metavar="H", help="Any but loopback needs the printed token.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        Option(metavar="P", min=0, max=65535, help="The port to listen on. [default: 8765, or a free one]"),
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where taught signs are kept. [default: the user data directory]"),
    ] = None,
    words: Annotated[
        Path | None, Option(metavar="FILE", help="Names or words to suggest while spelling.")
    ] = None,
    tls: Annotated[
        bool | None, Option("--tls/--no-tls", help="Serve HTTPS. [default: on, except on loopback]")
    ] = None,
    certificate: Annotated[
        Path | None, Option(metavar="FILE", help="For TLS, as PEM. [default: self-signed]")
    ] = None,
    key: Annotated[
        Path | None, Option(metavar="FILE", help="The certificate's key, if in a separate file.")
    ] = None,
) -> None:
    """Open the page: live captions, sign look-up, practice and teaching. Ctrl-C stops."""
    import webbrowser

    from platformdirs import user_data_path

    from signlens.web.app import create_app
    from signlens.web.certificate import ensure_certificate
    from signlens.web.security import is_loopback
    from signlens.web.server import Server

    if (key and not certificate) or (certificate and tls is False):
        raise BadParameter("--key needs --certificate, and --certificate needs TLS")
    if not certificate and (not is_loopback(host) if tls is None else tls):
        certificate, fingerprint = ensure_certificate(host)
        print_status(
            f"The certificate is self-signed, so browsers will warn. Its SHA-256 is {fingerprint.upper()}"
        )
    elif not certificate and not is_loopback(host):
        print_status(
            "Without TLS, frames and the token cross the network unprotected, and browsers refuse the camera."
        )
    app = create_app(model or [], data or user_data_path("signlens") / "vocabularies", words)
    server = Server(app, host, port, certificate, key)
    logging.getLogger("signlens").disabled = True  # training warnings contain users' labels
    print_output(f"signlens is at {server.url}")
    print_status("Press Ctrl-C to stop.")
    if not no_browser:  # a text-mode browser would block
        threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        server.run()
