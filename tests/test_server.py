"""Reading, streaming, access control and limits, over HTTP and WebSocket."""

import datetime
import io
import ipaddress
import json
import socket
import ssl
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import psutil
import pytest
from cryptography import x509
from PIL import Image
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from signlens.media import open_media
from signlens.web import certificate, limits
from signlens.web.certificate import ensure_certificate
from tests import synthetic_hands
from tests.serving import ServerProcess, ServerThread, encode_jpeg


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerThread(tmp_path_factory.mktemp("vocabularies")) as server:
        yield server


@pytest.fixture
def api(server):
    with server.create_client() as client:
        yield client


def open_stream(server, query="", **options):
    return connect(server.stream_url + query, proxy=None, **options)


def exchange_message(stream, frame, seconds=None):
    if seconds is not None:
        stream.send(json.dumps({"seconds": seconds}))
    stream.send(frame)
    return json.loads(stream.recv(20))


def test_read_matches_the_command_line(api, run, photo, video):
    for path in (photo, video):
        response = api.post("read", content=path.read_bytes()).json()
        expected = json.loads(run("read", path, "--format", "json").out)
        assert response | {"source": str(path)} == expected
    assert "LV Y" in api.post("read?format=srt", content=video.read_bytes()).text
    assert "/api/read" in api.get(api.base_url.join("/openapi.json")).json()["paths"]


def test_invalid_requests_report_their_cause(api, server, photo):
    assert "not a photo or video" in api.post("read", content=b"hello").json()["detail"]
    assert api.post("read", content=str(photo)).status_code == 422  # a path is only text
    assert api.post("read", params={"model": str(photo)}, content=b"x").status_code == 404
    nan = '[{"text": "a", "start": NaN, "end": 1}]'
    assert (
        "start"
        in api.post("subtitles", content=nan, headers={"Content-Type": "application/json"}).json()["detail"]
    )
    assert api.post("read", files={"file": b"x"}).status_code == 415
    assert api.post("suggestions", content=b" " * (limits.MAX_JSON_BYTES + 1)).status_code == 413
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"POST /api/read HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999\r\n\r\n")
        assert b" 413 " in connection.recv(100)
    assert api.post("read", content=photo.read_bytes()).json()["text"] == "L"


def test_streams_are_isolated_and_survive_invalid_frames(server):
    with open_stream(server) as first, open_stream(server) as second:
        assert "not a JPEG" in exchange_message(first, b"junk")["error"]
        assert "over the limit" in exchange_message(first, bytes(limits.MAX_FRAME_BYTES + 1))["error"]
        assert (
            "megapixels" in exchange_message(first, encode_jpeg(np.zeros((3100, 3000, 3), np.uint8)))["error"]
        )
        assert "must be" in exchange_message(first, "{")["error"]
        finished = []
        for (first_image, timestamp), (second_image, _) in zip(
            synthetic_hands.render_spelling(["L", "V", None]),
            synthetic_hands.render_spelling("YYY"),
            strict=True,
        ):
            finished += exchange_message(first, encode_jpeg(first_image), timestamp)["finished"]
            last = exchange_message(second, encode_jpeg(second_image), timestamp)
        assert [event.get("text") for event in finished] == ["L", "V", None]
        assert (last["current"]["label"], last["text"], np.shape(last["hands"])) == ("Y", "Y", (1, 21, 2))
        assert exchange_message(second, '{"finish": true}')["reading"]["text"] == "Y"
        assert exchange_message(second, encode_jpeg(synthetic_hands.render_hand(None)), 0)["text"] == ""


@pytest.mark.parametrize(
    ("image", "hint"),
    [
        (synthetic_hands.render_hand(None), "no_hand"),
        (synthetic_hands.render_hand(None) // 5, "too_dark"),
        (synthetic_hands.render_hand("open", position=(0.85, 0.58)), "at_edge"),
        (synthetic_hands.render_hand("open", palm_size=60, image_size=(1280, 720)), "too_far"),
        (synthetic_hands.render_hand("L"), None),
    ],
)
def test_hint_names_why_nothing_is_recognized(server, image, hint):
    with open_stream(server) as stream:
        assert exchange_message(stream, encode_jpeg(image))["hint"] == hint


def test_excess_frames_are_dropped_not_queued(server):
    with open_stream(server) as stream:
        frames = [encode_jpeg(synthetic_hands.render_hand(shape)) for shape in "LV"]
        timestamps = []
        for index in range(200):
            stream.send(json.dumps({"seconds": index}))
            stream.send(frames[index % 2])
        while timestamps[-1:] != [199]:
            timestamps.append(json.loads(stream.recv(20))["seconds"])
        assert len(timestamps) < 100


def test_stream_limit_rejects_only_the_excess(server):
    with ExitStack() as streams:
        accepted = [streams.enter_context(open_stream(server)) for _ in range(limits.MAX_STREAMS)]
        frame = encode_jpeg(synthetic_hands.render_hand("L"))
        with open_stream(server) as extra, pytest.raises(ConnectionClosed, match="1013"):
            assert "its limit" in json.loads(extra.recv(20))["error"]
            extra.recv(20)
        assert all(exchange_message(stream, frame)["current"]["label"] == "L" for stream in accepted)


def test_foreign_host_and_origin_are_rejected(api, server):
    assert api.get("models", headers={"Host": "rebound.example"}).status_code == 403
    for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
        assert api.post("vocabularies", json={"name": "x"}, headers={"Origin": origin}).status_code == 403
        with pytest.raises(InvalidStatus, match="403"):
            open_stream(server, origin=origin)
    assert "frame-ancestors 'none'" in api.get(server.url).headers["content-security-policy"]


def test_non_loopback_host_requires_token_and_tls(tmp_path):
    # 127.1 is loopback to the system, but not a spelling that signlens trusts.
    with ServerProcess(tmp_path, "--host", "127.1") as server:
        token = server.url.partition("?token=")[2]
        ssl_context = ssl.create_default_context(cafile=ensure_certificate()[0])
        with httpx.Client(
            base_url=f"https://127.0.0.1:{server.port}", verify=ssl_context, trust_env=False
        ) as client:
            assert [client.get(path).status_code for path in ("/", "/api/models?token=é")] == [401, 401]
            assert client.get("/api/models", headers={"Authorization": f"Bearer {token}"}).status_code == 200
            assert client.get(f"/?token={token}", follow_redirects=True).url.query == b""
            assert client.get("/api/models").status_code == 200
        with pytest.raises(InvalidStatus, match="401"):
            connect(f"wss://localhost:{server.port}/api/stream", ssl=ssl_context, proxy=None)


def test_suggestions_tolerate_an_uncertain_letter(api):
    letters = [{"U": 0.5, "H": 0.4}, {"E": 0.9}, {"L": 1}, {"L": 1}]
    assert api.post("suggestions", json={"letters": letters}).json()[0] == "HELLO"


@pytest.mark.parametrize(
    ("spelled", "expected"), [("NANME", "NAME"), ("HOPITAL", "HOSPITAL"), ("DOCT", "DOCTOR")]
)
def test_suggestions_tolerate_an_extra_or_missing_letter(api, spelled, expected):
    assert (
        api.post("suggestions", json={"letters": [{letter: 1} for letter in spelled]}).json()[0] == expected
    )


def test_model_list_keeps_its_key_names_and_drawings_load_on_demand(api):
    model = next(model for model in api.get("models").json()["models"] if model["is_usual"])
    assert (model["id"], model["spelled"], model["can_be_base"]) == ("asl-alphabet", True, True)
    assert model["scores"][0].keys() == {"measure", "value", "data"}
    confusion_schema = api.get(api.base_url.join("/openapi.json")).json()["components"]["schemas"][
        "ConfusionInfo"
    ]
    assert confusion_schema["properties"].keys() == {"truth", "answer", "count"}
    still, moving = api.get("models/asl-alphabet/drawings", params={"label": ["A", "J"]}).json()
    assert np.shape(still["frames"])[:3] == (1, 1, 21)
    assert len(moving["frames"]) > 3 and moving["path_landmark"] == 20
    assert api.get("models/asl-alphabet/drawings", params={"label": "?"}).status_code == 404


def test_lookup_returns_candidates_and_hands(api, video, tmp_path, monkeypatch):
    def look_up(path):
        return api.post("lookup", params={"model": "isl-emergency"}, content=path.read_bytes())

    result = look_up(video).json()
    expected = api.post("read", params={"model": "isl-emergency"}, content=video.read_bytes()).json()
    assert [candidate["label"] for candidate in result["candidates"]] == [
        candidate["label"] for candidate in expected["candidates"]
    ]
    assert len(result["candidates"]) == 5 and np.shape(result["frames"][0]["hands"]) == (1, 21, 3)
    empty_video = synthetic_hands.save_video(tmp_path / "empty.mp4", synthetic_hands.render_spelling([None]))
    assert look_up(empty_video).json() == {"candidates": [], "frames": []}
    monkeypatch.setattr(limits, "MAX_LOOKUP_SECONDS", 1)
    assert look_up(video).status_code == 413


def test_preview_transcodes_to_browser_formats(api, video):
    Image.new("RGB", (301, 200)).save(tiff := io.BytesIO(), "TIFF")
    image = Image.open(io.BytesIO(api.post("preview", content=tiff.getvalue()).content))
    assert (image.format, image.size) == ("JPEG", (301, 200))
    with (
        open_media(api.post("preview", content=video.read_bytes()).content) as preview,
        open_media(video) as source,
    ):
        expected = [frame.timestamp for frame in source.frames]
        assert [frame.timestamp for frame in preview.frames] == pytest.approx(expected, abs=0.002)
    assert api.post("preview", content=b"junk").status_code == 422


def receive_until_closed(connection):
    connection.settimeout(20)
    content = b""
    with suppress(ConnectionResetError):
        while chunk := connection.recv(4096):
            content += chunk
    return content


STALLED_BODY = b"POST /api/%b HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"


@pytest.mark.parametrize(
    ("sent", "expected_status"),
    [
        (b"", b""),
        (b"GET / HTTP/1.1\r\nHo", b""),
        (STALLED_BODY % b"suggestions", b"408"),
        (STALLED_BODY % b"read", b"408"),
    ],
)
def test_idle_connection_times_out(server, monkeypatch, sent, expected_status):
    monkeypatch.setattr(limits, "IDLE_TIMEOUT_SECONDS", 0.3)
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(sent)
        assert receive_until_closed(connection)[9:12] == expected_status


@pytest.mark.parametrize("sent", [b"", STALLED_BODY % b"suggestions"])
def test_idle_connections_do_not_block_other_clients(server, api, sent):
    with ExitStack() as connections:
        for _ in range(limits.MAX_CONNECTIONS + 10):
            connections.enter_context(socket.create_connection(("127.0.0.1", server.port))).sendall(sent)
        assert api.get("vocabularies").status_code == 200


def test_certificate_has_server_usage_and_addresses_and_is_replaced_when_unusable(tmp_path, monkeypatch):
    monkeypatch.setattr(certificate, "get_cache_directory", lambda name: tmp_path)
    (tmp_path / "2026.pem").write_text("the certificate of release 0.1")
    path, fingerprint = ensure_certificate()
    assert list(tmp_path.iterdir()) == [path]
    extensions = x509.load_pem_x509_certificate(path.read_bytes()).extensions
    usages = extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    assert list(usages) == [x509.ExtendedKeyUsageOID.SERVER_AUTH]
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert set(names.get_values_for_type(x509.IPAddress)) >= {
        ipaddress.ip_address(address.address)
        for addresses in psutil.net_if_addrs().values()
        for address in addresses
        if address.family == socket.AF_INET
    }
    assert ensure_certificate()[1] == fingerprint

    fingerprints = {fingerprint, ensure_certificate("desk.example")[1]}
    path.write_bytes(path.read_bytes()[:-100])
    fingerprints.add(ensure_certificate()[1])
    monkeypatch.setattr(certificate, "_RENEWAL_MARGIN", datetime.timedelta(days=400))
    fingerprints.add(ensure_certificate()[1])
    assert len(fingerprints) == 4
