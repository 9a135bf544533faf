"""Cameras (mocked) and network streams (on loopback)."""

import contextlib
import datetime
import http.server
import io
import ipaddress
import socketserver
import ssl
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import Image

from signlens import SignlensError
from signlens.media import Frame, get_source_name, live, open_media
from tests.test_media import IMAGE, compute_mean_error, read_frames

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the system's trust store is used")


def test_source_name_omits_url_credentials_and_query():
    assert get_source_name("rtsp://user:p@ss@camera.example/feed?token=1") == "rtsp://camera.example/feed"


def test_slow_consumer_gets_the_latest_frames_after_reconnecting(monkeypatch):
    monkeypatch.setattr(live, "RECONNECT_TIMEOUT_SECONDS", 1)
    resumed = threading.Event()
    all_sent = threading.Event()

    def connect():
        yield Frame(IMAGE, 100.0)
        resumed.wait(10)
        raise SignlensError("disconnected")

    def reconnect():
        yield from (Frame(np.full((1, 1, 3), index, np.uint8), index / 30) for index in range(50))
        all_sent.set()
        time.sleep(1.1)

    frames = live.iterate_latest_frames(connect(), reconnect, "camera:0")
    assert next(frames).timestamp == 0
    resumed.set()
    assert all_sent.wait(10)
    latest = [next(frames) for _ in range(3)]
    assert [frame.image[0, 0, 0] for frame in latest] == [47, 48, 49]
    assert 47 / 30 < latest[0].timestamp < latest[2].timestamp
    with pytest.raises(SignlensError, match="reconnecting timed out"):
        next(frames)


def mock_camera(monkeypatch, platform, failure_count):
    """A camera whose first `failure_count` opens fail."""
    results = iter([False] * failure_count)

    def create_capture(index):
        is_opened = next(results, True)
        return SimpleNamespace(
            isOpened=lambda: is_opened, read=lambda: (True, IMAGE[..., ::-1]), release=lambda: None
        )

    monkeypatch.setattr(live, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(live, "PERMISSION_POLL_SECONDS", 0)
    monkeypatch.setattr(live.cv2, "VideoCapture", create_capture)


def test_macos_camera_opens_once_permission_is_granted(monkeypatch):
    mock_camera(monkeypatch, "darwin", failure_count=3)
    with open_media("camera:0") as video:
        assert compute_mean_error(next(video.frames).image) == 0


@pytest.mark.parametrize(("platform", "message"), [("linux", "permitted$"), ("darwin", "System Settings")])
def test_unavailable_camera_is_an_error(monkeypatch, platform, message):
    mock_camera(monkeypatch, platform, failure_count=1)
    if platform == "darwin":
        monkeypatch.setattr(live, "PERMISSION_TIMEOUT_SECONDS", 0)
    with pytest.raises(SignlensError, match=message):
        live.open_camera("camera:0")


@contextlib.contextmanager
def serve(handler, tls_context=None):
    """Yield the port of a loopback server."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        server.handle_error = lambda *_: None  # clients disconnect early
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def create_http_handler(body=b"", status=200, headers=()):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(status)
            for header in [*headers, ("Content-Length", len(body))]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    return Handler


def test_mjpeg_stream_is_read_across_connections():
    jpeg = io.BytesIO()
    Image.fromarray(IMAGE).save(jpeg, "JPEG")
    part_header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
    headers = [("Content-Type", "multipart/x-mixed-replace; boundary=frame")]
    handler = create_http_handler(20 * (part_header + jpeg.getvalue() + b"\r\n"), headers=headers)
    with serve(handler) as port, open_media(f"http://127.0.0.1:{port}/feed") as video:
        frames = [next(video.frames) for _ in range(25)]
    assert compute_mean_error(frames[-1].image) < 3
    assert [frame.timestamp for frame in frames] == sorted(frame.timestamp for frame in frames)


@pytest.fixture
def create_tls_context(tmp_path, monkeypatch):
    """Makes a server context with a self-signed certificate, which the trust store may hold."""

    def create(case):
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
        now = datetime.datetime.now(datetime.UTC)
        day = datetime.timedelta(days=1)
        host = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        if case == "other host":
            host = x509.DNSName("camera.example")
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
            .add_extension(x509.SubjectAlternativeName([host]), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        (tmp_path / "certificate.pem").write_bytes(certificate.public_bytes(pem))
        (tmp_path / "key.pem").write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        if case != "untrusted":
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
        return context

    return create


@linux_only
@pytest.mark.parametrize("case", ["trusted", "untrusted", "other host"])
@pytest.mark.parametrize("scheme", ["https", "rtsps", "rtmps"])
def test_request_is_sent_only_to_a_trusted_server(create_tls_context, scheme, case):
    received = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            received.append(self.request.recv(4096))

    with serve(Handler, create_tls_context(case)) as port, pytest.raises(SignlensError) as error:
        read_frames(f"{scheme}://127.0.0.1:{port}/live/feed")
    assert any(received) == (case == "trusted")
    assert case == "trusted" or "TLS certificate" in str(error.value)


@linux_only
@pytest.mark.parametrize("case", ["trusted", "untrusted"])
def test_redirect_to_https_verifies_the_certificate(create_tls_context, video, case):
    with serve(create_http_handler(video.read_bytes()), create_tls_context(case)) as tls_port:
        location = ("Location", f"https://127.0.0.1:{tls_port}/a.mp4")
        with serve(create_http_handler(status=302, headers=[location])) as port:
            if case == "trusted":
                assert len(read_frames(f"http://127.0.0.1:{port}/a.mp4")) == 48
            else:
                with pytest.raises(SignlensError, match="cannot open the stream"):
                    read_frames(f"http://127.0.0.1:{port}/a.mp4")


def test_rtsps_is_refused_where_ffmpeg_cannot_verify_it(create_tls_context, monkeypatch):
    monkeypatch.setattr(live.av, "library_versions", {"libavformat": (61, 7, 100)})
    with (
        serve(socketserver.BaseRequestHandler, create_tls_context("trusted")) as port,
        pytest.raises(SignlensError, match="needs PyAV 16"),
    ):
        read_frames(f"rtsps://127.0.0.1:{port}/feed")
