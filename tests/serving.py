"""The server under test, in a subprocess or in a thread."""

import io
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import httpx
from PIL import Image

from signlens.web import training_service
from signlens.web.app import create_app
from signlens.web.server import Server

STORED_VOCABULARY_DIRECTORY = Path(__file__).with_name("stored") / "vocabulary-1"


class BaseServer:
    """Starts on a free port. After `kill`, `start` uses the same port again."""

    def __init__(self, data_directory, *arguments):
        self.data_directory = data_directory
        self.arguments = arguments
        self.port = 0
        self.start()

    @property
    def stream_url(self):
        return f"ws://127.0.0.1:{self.port}/api/stream"

    def create_client(self):
        return httpx.Client(base_url=f"{self.url}api/", timeout=120, trust_env=False)

    def delete_vocabularies(self):
        with self.create_client() as api:
            for vocabulary in api.get("vocabularies").json():
                api.delete(f"vocabularies/{vocabulary['id']}").raise_for_status()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class ServerProcess(BaseServer):
    """`signlens serve` in a subprocess. `arguments` are its options."""

    def start(self):
        command = [sys.executable, "-m", "signlens", "serve", "--no-browser", "--data", self.data_directory]
        self.process = subprocess.Popen(
            [*command, "--port", str(self.port), *self.arguments], stdout=subprocess.PIPE, text=True
        )
        self.url = self.process.stdout.readline().split()[-1]
        self.port = httpx.URL(self.url).port

    def kill(self):
        self.process.kill()
        self.process.communicate()


class ServerThread(BaseServer):
    """Starts faster than a subprocess, and sees monkeypatched limits. `arguments` are model names."""

    def start(self):
        app = create_app(self.arguments, self.data_directory)
        self._server = Server(app, "127.0.0.1", self.port, None, None)
        self.url = self._server.url
        self.port = self._server.port
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def kill(self):
        self._server.stop()
        self._thread.join()


@contextmanager
def serve_with_short_training(data_directory):
    """Synthetic hands need only a fraction of the default optimizer steps."""
    with (
        mock.patch.object(training_service, "train", partial(training_service.train, steps=60)),
        ServerThread(data_directory) as server,
    ):
        yield server


def encode_jpeg(image):
    Image.fromarray(image).save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()


def copy_stored_vocabulary(data_directory):
    """Add a trained vocabulary that release 0.1 wrote, with the id `stored`. Return its directory."""
    directory = shutil.copytree(STORED_VOCABULARY_DIRECTORY, data_directory / "stored")
    os.utime(directory / "model.signlens")  # git does not keep modification times
    return directory


def upload_example(api, vocabulary_id, content, label, signer="ana", content_type="image/jpeg"):
    return api.post(
        f"vocabularies/{vocabulary_id}/examples",
        params={"label": label, "signer": signer},
        content=content,
        headers={"Content-Type": content_type},
    )
