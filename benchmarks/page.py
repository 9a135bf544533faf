"""Latency of the page and the server, on loopback."""

import asyncio
import json
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
from websockets.asyncio.client import connect

from benchmarks.harness import FPS, BenchmarkConfig
from benchmarks.inputs import VGA, iterate_scene_frames
from recipes.data import DATA
from recipes.doc_tables import update_table
from signlens.datasets import read_dataset
from tests.browsing import Page, launch_browser
from tests.serving import ServerProcess, encode_jpeg, upload_example

WARMUP_SECONDS = 3
BROWSER_SECONDS = 15
TRAINING_STREAM_SECONDS = 3
STREAM_COUNT = 4
SIGNER_COUNT = 5
COLLECT_LATENCIES_SCRIPT = """
    window.latencies = [];
    new PerformanceObserver((list) => latencies.push(...list.getEntries().map((entry) => entry.duration)))
        .observe({ type: "measure" });
"""


def format_latencies(latencies_ms: list[float], seconds: float) -> str:
    median, p95 = np.quantile(latencies_ms, [0.5, 0.95])
    return f"{len(latencies_ms) / seconds:.1f} frames a second; median {median:.0f} ms, p95 {p95:.0f} ms"


def write_y4m(path: Path, images: list[np.ndarray]) -> None:
    """Write RGB `images` in the uncompressed format that Chromium loops as a fake camera."""
    height, width = images[0].shape[:2]
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{width} H{height} F{FPS}:1 Ip A1:1 C420jpeg\n".encode())
        for image in images:
            file.write(b"FRAME\n" + cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420).tobytes())


def measure_browser(server: ServerProcess, camera_path: Path) -> list[str]:
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with launch_browser("chromium", *flags, f"--use-file-for-fake-video-capture={camera_path}") as driver:
        page = Page(driver, server.url)
        page.click("Start the camera")
        time.sleep(WARMUP_SECONDS)
        page.run(COLLECT_LATENCIES_SCRIPT)
        time.sleep(BROWSER_SECONDS)
        return [
            "Capture to overlay, in Chromium",
            format_latencies(page.run("return latencies"), BROWSER_SECONDS),
        ]


async def stream_frames(
    server: ServerProcess, frames: list[bytes], seconds: float, offset: int = 0
) -> list[float]:
    """Send `frames` at FPS from index `offset`, without waiting. Return each response's latency in ms."""
    latencies_ms = []
    start_time = time.perf_counter()
    async with connect(server.stream_url, proxy=None) as socket:

        async def receive_responses() -> None:
            async for message in socket:
                latencies_ms.append(
                    1000 * (time.perf_counter() - start_time - json.loads(message)["seconds"])
                )

        receiver = asyncio.create_task(receive_responses())
        for index in range(round(seconds * FPS)):
            await asyncio.sleep(start_time + index / FPS - time.perf_counter())
            await socket.send(json.dumps({"seconds": time.perf_counter() - start_time}))
            await socket.send(frames[(offset + index) % len(frames)])
        receiver.cancel()
    return latencies_ms


async def measure_concurrent_streams(server: ServerProcess, frames: list[bytes], seconds: float) -> list[str]:
    offsets = [index * len(frames) // STREAM_COUNT for index in range(STREAM_COUNT)]
    streams = asyncio.gather(*(stream_frames(server, frames, seconds, offset) for offset in offsets))
    memory_megabytes = []
    for elapsed_fraction in (0.2, 0.75):
        await asyncio.sleep(elapsed_fraction * seconds)
        memory_megabytes.append(psutil.Process(server.process.pid).memory_info().rss / 2**20)
    latencies = format_latencies(np.concatenate(await streams).tolist(), STREAM_COUNT * seconds)
    memory = "{:.0f} MB near the start, {:.0f} MB near the end".format(*memory_megabytes)
    return [f"Each of {STREAM_COUNT} streams, for {seconds:.0f} s", f"{latencies}; {memory}"]


async def measure_training(server: ServerProcess, frames: list[bytes]) -> list[str]:
    examples = read_dataset(DATA / "asl-digits").examples
    signers = sorted({example.signer for example in examples})[:SIGNER_COUNT]
    with server.create_client() as api:
        vocabulary_id = api.post("vocabularies", json={"name": "digits"}).json()["id"]
        uploads = [
            upload_example(api, vocabulary_id, example.path.read_bytes(), example.label, example.signer)
            for example in examples
            if example.signer in signers
        ]
        stream = asyncio.create_task(stream_frames(server, frames, TRAINING_STREAM_SECONDS))
        start_time = time.perf_counter()
        (await asyncio.to_thread(api.post, f"vocabularies/{vocabulary_id}/model", json={})).raise_for_status()
        duration = time.perf_counter() - start_time
    latencies = format_latencies(await stream, TRAINING_STREAM_SECONDS)
    workload = (
        f"Training on {sum(upload.is_success for upload in uploads)} photos of digits, beside one stream"
    )
    return [workload, f"{duration:.1f} s; the stream has {latencies}"]


def run_benchmark(config: BenchmarkConfig) -> None:
    images = list(iterate_scene_frames("spelling", size=VGA))
    frames = [encode_jpeg(image) for image in images]
    write_y4m(camera_path := config.temporary_directory / "camera.y4m", images)
    with ServerProcess(config.temporary_directory / "vocabularies") as server:
        rows = [
            measure_browser(server, camera_path),
            asyncio.run(measure_training(server, frames)),
            asyncio.run(measure_concurrent_streams(server, frames, 60 * config.minutes)),
        ]
    update_table("speed.md", "page", ["Workload", "Result"], rows)
