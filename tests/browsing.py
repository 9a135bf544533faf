"""Drives the page in Chromium, Firefox or WebKit, through WebDriver."""

import base64
import json
import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.common.exceptions import (
    ElementClickInterceptedException,
    NoSuchElementException,
    StaleElementReferenceException,
)
from selenium.webdriver.common.by import By

from tests import synthetic_hands
from tests.serving import encode_jpeg

# The programs that each browser needs on PATH; any name of a tuple will do.
REQUIRED_PROGRAMS = {
    "chromium": [("chromedriver",), ("chromium", "chromium-browser", "google-chrome")],
    "firefox": [("geckodriver",), ("firefox-esr", "firefox")],
    "webkit": [("WebKitWebDriver",), ("Xvfb",)],
}
TIMEOUT_SECONDS = 120
CAMERA_FPS = 15
MOCKS_SCRIPT = Path(__file__).with_name("page_mocks.js").read_text(encoding="utf-8")
FIND_CONTROL_SCRIPT = """
    const control = [...(document.querySelector("dialog") ?? document).querySelectorAll("button:enabled, a")]
        .filter((element) => element.checkVisibility())
        .find((element) => (element.ariaLabel ?? element.textContent).trim() === arguments[0]);
    control?.scrollIntoView({ block: "center" });
    return control;
"""


def find_programs(browser):
    """Return the paths of `browser`'s programs, with None for any that is missing."""
    return [next(filter(None, map(shutil.which, names)), None) for names in REQUIRED_PROGRAMS[browser]]


@contextmanager
def launch_browser(browser, *arguments):
    driver_path, program_path = find_programs(browser)
    with ExitStack() as stack:
        if browser == "chromium":
            options = webdriver.ChromeOptions()
            options.binary_location = program_path
            is_root = hasattr(os, "geteuid") and os.geteuid() == 0
            options.arguments.extend(
                ["--headless", "--disable-gpu", "--disable-component-update", *arguments]
            )
            if is_root:  # Chromium refuses to run as root with its sandbox
                options.add_argument("--no-sandbox")
            driver = webdriver.Chrome(options, webdriver.ChromeService(driver_path))
        elif browser == "firefox":
            options = webdriver.FirefoxOptions()
            options.binary_location = program_path
            options.add_argument("--headless")
            driver = webdriver.Firefox(options, webdriver.FirefoxService(driver_path))
        else:
            # WebKitGTK has no headless mode. Xvfb prints the number of the free display that it takes.
            display = stack.enter_context(
                subprocess.Popen(
                    [program_path, "-displayfd", "1", "-screen", "0", "1400x1000x24"],
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            stack.callback(display.terminate)
            environment = os.environ | {
                "DISPLAY": f":{display.stdout.readline().strip()}",
                "WEBKIT_DISABLE_COMPOSITING_MODE": "1",
            }
            service = webdriver.WebKitGTKService(driver_path, env=environment)
            driver = webdriver.WebKitGTK(webdriver.WebKitGTKOptions(), service)
        stack.callback(driver.quit)
        driver.set_window_size(1280, 900)
        yield driver


def wait_until(get_value, is_expected=bool):
    """Poll `get_value` until `is_expected` holds for its result, and return the result."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            if is_expected(value := get_value()):
                return value
        except (
            ElementClickInterceptedException,
            NoSuchElementException,
            StaleElementReferenceException,
        ) as error:
            value = error
        assert time.monotonic() < deadline, f"timed out; the last value was {value!r}"
        time.sleep(0.1)


class Page:
    """Every action waits for its element, and every expectation waits for its value."""

    def __init__(self, driver, url):
        self.driver = driver
        driver.get(url)
        self._install_mocks()

    def _install_mocks(self):
        self.find("nav [aria-current]")
        self.run(MOCKS_SCRIPT)

    def reload(self):
        self.assert_no_script_errors()
        self.driver.refresh()
        self._install_mocks()

    def assert_no_script_errors(self):
        assert self.run("return mocks.errors") == []

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find(self, selector):
        return wait_until(lambda: self.driver.find_element(By.CSS_SELECTOR, selector))

    def click(self, name):
        """Click the visible, enabled button or link named `name`, in the open dialog if there is one."""

        def click_control():
            if control := self.run(FIND_CONTROL_SCRIPT, name):
                control.click()
            return control

        wait_until(click_control)

    def open_tab(self, name):
        self.click(name)
        self.expect_text("nav [aria-current]", name)

    def fill(self, selector, text):
        self.run("arguments[0].value = ''", field := self.find(selector))
        field.send_keys(text)

    def select(self, selector, text):
        script = """
            const option = [...arguments[0].options].find(({ text }) => text === arguments[1]);
            if (!option) return false;
            option.selected = true;
            return arguments[0].dispatchEvent(new Event("change"));
        """
        wait_until(lambda: self.run(script, self.find(selector), text))

    def get_texts(self, selector):
        """Return the text of each visible element that matches `selector`."""
        script = """
            return [...document.querySelectorAll(arguments[0])].filter((element) => element.checkVisibility())
                .map((element) => (element.selectedOptions?.[0] ?? element).textContent.trim());
        """
        return self.run(script, selector)

    def expect_texts(self, selector, expected):
        wait_until(lambda: self.get_texts(selector), lambda texts: texts == expected)

    def expect_text(self, selector, expected):
        self.expect_texts(selector, [expected])

    def expect_match(self, selector, pattern):
        wait_until(lambda: " ".join(self.get_texts(selector)), lambda text: re.search(pattern, text))

    def play_frames(self, images, fps=CAMERA_FPS):
        """Loop the RGB `images` as the camera's picture."""
        encoded = [base64.b64encode(encode_jpeg(image)).decode() for image in images]
        self.run("return mocks.setCameraFrames(...arguments)", encoded, fps)

    def show_hand(self, shape):
        self.play_frames([synthetic_hands.render_hand(shape)])

    def start_camera(self, shape=None):
        self.show_hand(shape)
        self.click("Start the camera")
        self.expect_text("#stop", "Stop")

    def send_update(self, **fields):
        """Deliver a stream update to the page. Needs `mocks.replaceStream()` before the camera starts."""
        update = {"seconds": 0, "size": [480, 400], "hands": [], "depths": [], "finished": [], "pending": []}
        wait_until(lambda: self.run("return Boolean(mocks.socket?.onmessage)"))
        self.run("mocks.socket.onmessage({ data: arguments[0] })", json.dumps(update | fields))

    def drop_file(self, path):
        self.run("mocks.dropFile(...arguments)", path.name, base64.b64encode(path.read_bytes()).decode())

    def emulate_screen(self, width, height, color_scheme="light", font_size=16):
        """Chromium only."""
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": color_scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.driver.execute_cdp_cmd("Page.setFontSizes", {"fontSizes": {"standard": font_size}})
