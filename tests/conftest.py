import io
import os
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest
from hypothesis import settings

import signlens
from recipes.data import DATA
from signlens.cli import main
from tests import synthetic_hands
from tests.serving import serve_with_short_training

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = directory
        yield


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("the public data sets are not beside the checkout, and SIGNLENS_DATA does not name them")
    return DATA


@pytest.fixture(scope="session")
def model():
    return signlens.load()


@pytest.fixture
def photo(tmp_path):
    """Of the letter L."""
    return synthetic_hands.save_image(tmp_path / "l.png", synthetic_hands.render_hand("L"))


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    """Spells LV, lowers the hand, then Y."""
    return synthetic_hands.save_video(
        tmp_path_factory.mktemp("video") / "lv y.mp4", synthetic_hands.render_spelling(["L", "V", None, "Y"])
    )


@pytest.fixture
def run(monkeypatch):
    """The command line, in this process."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["signlens", *map(str, arguments)])
        with (
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
            pytest.raises(SystemExit) as end,
        ):
            main()
        return SimpleNamespace(status=end.value.code, out=out.getvalue(), err=err.getvalue())

    return run_command


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    with serve_with_short_training(tmp_path_factory.mktemp("vocabularies")) as server:
        yield server


@pytest.fixture
def server(module_server):
    yield module_server
    module_server.delete_vocabularies()
