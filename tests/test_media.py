import io
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from signlens import CutOffError, SignlensError
from signlens.media import SUFFIXES, UNSUPPORTED_SUFFIXES, open_media, open_photo
from tests import synthetic_hands

IMAGE = synthetic_hands.render_hand("L")


def compute_mean_error(image, expected=IMAGE):
    assert image.shape == expected.shape
    return np.abs(image.astype(int) - expected).mean()


def encode_video(path, frames, codec, pixel_format="yuv420p", options=None, display=None):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, 25)
        stream.codec_context.height, stream.codec_context.width = frames[0][0].shape[:2]
        stream.codec_context.pix_fmt = pixel_format
        stream.codec_context.time_base = Fraction(1, 100)
        if display:
            stream.set_display_rotation(*display)
        for image, timestamp in frames:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts = round(100 * timestamp)
            frame.time_base = Fraction(1, 100)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_frames(source):
    with open_media(source) as media:
        return list(media.frames)


@pytest.mark.parametrize(
    "name", ["a.JPG", "a.png", "a.webp", "a.heic", "a.avif", "a.bmp", "a.tiff", "a.gif", "ছবি এক.jpeg"]
)
def test_every_photo_format_gives_the_same_pixels(tmp_path, name):
    assert compute_mean_error(open_photo(synthetic_hands.save_image(tmp_path / name, IMAGE)).image) < 3


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert (
        compute_mean_error(
            open_photo(synthetic_hands.save_image(tmp_path / "a.jpg", np.rot90(IMAGE), exif=exif)).image
        )
        < 3
    )


def test_other_pixel_modes_become_rgb(tmp_path):
    image = Image.fromarray(IMAGE)
    grey = np.asarray(image.convert("L"))
    image.convert("CMYK").save(tmp_path / "cmyk.jpg")
    assert compute_mean_error(open_photo(tmp_path / "cmyk.jpg").image) < 3
    for values in (grey, grey.astype(np.uint16) * 257):
        assert (
            compute_mean_error(
                open_photo(synthetic_hands.save_image(tmp_path / "grey.png", values)).image,
                np.dstack([grey] * 3),
            )
            == 0
        )
    transparent = np.dstack([IMAGE, np.zeros_like(grey)])
    assert (
        open_photo(synthetic_hands.save_image(tmp_path / "transparent.png", transparent)).image.min() == 255
    )


def test_content_decides_the_format(tmp_path, video):
    (tmp_path / "video.jpg").write_bytes(video.read_bytes())
    assert len(read_frames(tmp_path / "video.jpg")) == 48
    assert (
        compute_mean_error(
            open_photo(synthetic_hands.save_image(tmp_path / "photo.mp4", IMAGE, format="PNG")).image
        )
        == 0
    )


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "options"),
    [
        ("a.MOV", "libx264", "yuv420p", {}),
        ("a.mkv", "libx264", "yuv420p", {}),
        ("browser.webm", "libvpx", "yuv420p", {"live": "1"}),
        ("a.gif", "gif", "rgb8", {}),
    ],
)
def test_variable_frame_rate_keeps_timestamps(tmp_path, name, codec, pixel_format, options):
    times = [0, 0.04, 0.2, 0.24, 0.6]
    path = encode_video(
        tmp_path / name,
        [(synthetic_hands.render_hand("L", angle=t), t) for t in times],
        codec,
        pixel_format,
        options,
    )
    assert [frame.timestamp for frame in read_frames(path)] == pytest.approx(times, abs=0.011)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(tmp_path, quarter_turns, is_mirrored):
    """PyAV's matrix rotates counter-clockwise, and then mirrors."""
    stored = np.rot90(IMAGE[:, ::-1] if is_mirrored else IMAGE, -quarter_turns)
    display = (90 * quarter_turns, is_mirrored)
    path = encode_video(tmp_path / "phone.mp4", [(stored, 0), (stored, 0.04)], "libx264", display=display)
    assert [compute_mean_error(frame.image) < 4 for frame in read_frames(path)] == [True, True]


def write_ramp_video(path, codec, frame_count=100):
    """25 fps, with B-frames where the codec has them. The top rows of frame n have the grey level 2 n.

    The rest is noise, which gives a frame a realistic size: MPEG-PS stores one timestamp per 2 kB.
    """
    rng = np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, width=96, height=80, gop_size=40, bit_rate=2 * 10**6)
        stream.codec_context.max_b_frames = 2 if codec.startswith(("mpeg", "libx")) else 0
        for index in range(frame_count):
            image = rng.integers(256, size=(80, 96, 3), dtype=np.uint8)
            image[:16] = 2 * index
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mpg", "mpeg1video"),
        ("a.vob", "mpeg2video"),
        ("a.m2v", "mpeg2video"),
        ("a.ts", "libx264"),
        ("a.m2ts", "mpeg2video"),
        ("a.wmv", "wmv2"),
        ("a.flv", "flv"),
        ("a.ogv", "libvpx"),
        ("a.mxf", "mpeg2video"),
    ],
)
def test_video_format_gives_every_frame_and_seeks(tmp_path, name, codec):
    path = write_ramp_video(tmp_path / name, codec)
    assert path.suffix in SUFFIXES - UNSUPPORTED_SUFFIXES
    frames = read_frames(path)
    assert [frame.timestamp for frame in frames] == pytest.approx(np.arange(100) / 25, abs=0.041)
    assert [frame.image[:8].mean() for frame in frames] == pytest.approx(2 * np.arange(100), abs=5)
    for start in (0.5, 2.2, 3.8):
        with open_media(path, start=start) as video:
            frame = next(frame for frame in video.frames if frame.timestamp >= start)
        assert frame.timestamp == pytest.approx(start, abs=0.041)
        assert frame.image[:8].mean() == pytest.approx(50 * start, abs=6)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_transport_stream_may_begin_between_keyframes(tmp_path, codec):
    path = write_ramp_video(tmp_path / "a.ts", codec)
    path.write_bytes(path.read_bytes()[188 * 200 :])  # a transport packet has 188 bytes
    frames = read_frames(path)
    assert len(frames) >= 50 and frames[-1].image[:8].mean() == pytest.approx(198, abs=5)


def test_concatenated_transport_streams_keep_their_frame_rate(tmp_path):
    path = write_ramp_video(tmp_path / "a.ts", "libx264")
    path.write_bytes(2 * path.read_bytes())
    assert read_frames(path)[-1].timestamp == pytest.approx(199 / 25, abs=0.1)


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "mjpeg"), ("a.avi", "mjpeg"), ("a.mov", "mjpeg")])
def test_truncated_video_keeps_the_partial_reading(tmp_path, model, name, codec):
    options = {"movflags": "faststart"} if name.endswith("mov") else {}
    path = encode_video(
        tmp_path / name, synthetic_hands.render_spelling(["L", "V", "Y", "Y"], 10), codec, "yuvj420p", options
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(CutOffError, match=f"{name}.*cut off") as error:
        model.read(path)
    assert error.value.reading.text == "LV"


def test_invalid_file_error_names_the_cause(tmp_path, photo):
    with wave.open(str(tmp_path / "audio.mp4"), "w") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(8000))
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.png").write_text("not an image")
    (tmp_path / "cut.png").write_bytes(photo.read_bytes()[:3000])
    causes = {
        "audio.mp4": "audio only",
        "empty.jpg": "empty",
        "text.png": "not a photo",
        "cut.png": "cut off",
        "no.jpg": "no such",
    }
    for name, cause in causes.items():
        with pytest.raises(SignlensError, match=f"{name}: .*{cause}"):
            open_photo(tmp_path / name)


def test_a_playlist_opens_no_other_file(tmp_path, video):
    (tmp_path / "other.mp4").write_bytes(video.read_bytes())
    (tmp_path / "x.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(SignlensError, match="not a photo or video"):
        read_frames(tmp_path / "x.mp4")


def test_too_many_pixels_are_refused_from_the_header():
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "BMP")
    header = bytearray(file.getvalue())
    header[18:26] = (20_000).to_bytes(4, "little") * 2
    with pytest.raises(SignlensError, match="limit of 260 megapixels"):
        open_photo(bytes(header))


@pytest.mark.parametrize(
    "array", [np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8), np.zeros((3, 9, 9), np.uint8)]
)
def test_array_of_wrong_dtype_or_shape_is_refused(array):
    with pytest.raises(SignlensError, match="uint8"):
        open_photo(array)
