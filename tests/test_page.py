"""The page in real browsers, against the real server."""

import re

import av
import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium_axe_python import Axe

import signlens
from signlens.core.model_names import list_model_names
from signlens.media import open_media
from tests import synthetic_hands
from tests.browsing import REQUIRED_PROGRAMS, Page, find_programs, launch_browser, wait_until
from tests.serving import copy_stored_vocabulary, encode_jpeg, upload_example

ARABIC = "مرحبا"
MARKUP = "<img src=x onerror=alert(1)>"
CAPTIONS = "#live-captions .captions"
DRAFT = "#draft .captions"
TABS = ["Live", "Conversation", "Look up", "Signs", "Teach", "Files"]


def pytest_generate_tests(metafunc):
    browsers = getattr(metafunc.function, "browsers", REQUIRED_PROGRAMS)
    metafunc.parametrize("driver", list(browsers), indirect=True, scope="module")


def chromium_only(test):
    """For a test that needs screen emulation, or whose logic does not depend on the browser."""
    test.browsers = ["chromium"]
    return test


def needs_media_recorder(test):
    """WebKitGTK can record only with GStreamer plugins that a default installation lacks."""
    test.browsers = ["chromium", "firefox"]
    return test


@pytest.fixture(scope="module")
def driver(request):
    if not all(find_programs(request.param)):
        pytest.skip(f"needs {' and '.join(names[0] for names in REQUIRED_PROGRAMS[request.param])} on PATH")
    with launch_browser(request.param) as driver:
        yield driver


@pytest.fixture
def page(driver, server):
    page = Page(driver, server.url)
    yield page
    errors = page.run("return mocks.errors")
    driver.get(f"{server.url}icon.svg")  # the same origin, without the scripts that write to storage
    page.run("localStorage.clear(); sessionStorage.clear()")
    assert errors == []


@pytest.fixture
def scripted_page(page):
    """The camera is on, and the stream carries only what the test sends."""
    page.run("mocks.replaceStream()")
    page.start_camera()
    return page


@pytest.fixture
def phone(page):
    page.emulate_screen(360, 640)
    yield
    page.emulate_screen(0, 0)  # the window's own size


def create_sign(text, start=0, alternatives="", is_letter=True):
    fields = {
        "label": text,
        "text": text,
        "spoken": text,
        "is_letter": is_letter,
        "action": None,
        "score": 0.6,
    }
    others = [
        fields | {"label": other, "text": other, "spoken": other, "score": 0.2} for other in alternatives
    ]
    return fields | {"start": start, "end": start + 0.8, "alternatives": others}


def send_text(page, text, start=0):
    """Send `text` as final letters, one a second."""
    events = [
        {"word_end": True} if letter == " " else create_sign(letter, start + index, "XY")
        for index, letter in enumerate(text)
    ]
    page.send_update(finished=events)


def tap_token(page, index):
    page.find(f"{CAPTIONS} [data-index='{index}']").click()


def press_keys(page, *keys):
    ActionChains(page.driver).send_keys(*keys).perform()


def press_shortcut(page, key):
    ActionChains(page.driver).key_down(Keys.CONTROL).send_keys(key).key_up(Keys.CONTROL).perform()


def submit_dialog(page, text, action):
    page.fill("dialog input", text)
    page.click(action)


def is_on_screen(page, selector):
    """Whether the element's center is in the viewport and not covered."""
    script = """
        const { left, top, width, height } = arguments[0].getBoundingClientRect();
        return arguments[0].contains(document.elementFromPoint(left + width / 2, top + height / 2));
    """
    return page.run(script, page.find(selector))


def count_pixels(page, selector, rgb):
    script = """
        const [canvas, rgb] = arguments;
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        let count = 0;
        for (let offset = 0; offset < data.length; offset += 4) {
            count += rgb.every((value, channel) => data[offset + channel] === value);
        }
        return count;
    """
    return page.run(script, page.find(selector), rgb)


def read_images(path):
    """Return the video's frames at the fake camera's rate."""
    with open_media(path) as video:
        frames = list(video.frames)
    timestamps = [frame.timestamp for frame in frames]
    return [
        frames[index].image for index in np.searchsorted(timestamps, np.arange(0, timestamps[-1], 1 / 15))
    ]


def create_waving_frames(shape):
    return [
        synthetic_hands.render_hand(shape, position=(0.5 + 0.15 * np.sin(angle), 0.58))
        for angle in np.arange(0, 6.28, 0.35)
    ]


def write_mjpeg_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream(
            "mjpeg", rate=10, width=480, height=400, pix_fmt="yuvj420p", bit_rate=10**7
        )
        for image, _ in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


# Live captions and editing


@chromium_only
def test_real_signers_word_is_captioned(page, data):
    images = read_images(data / "asl-spelling/words/c_tap.mp4")
    page.expect_match("#model-summary", "fingerspelling only")
    page.play_frames([*images, *[np.zeros_like(images[0])] * 22])
    page.click("Start the camera")
    page.expect_match(CAPTIONS, r"\bTAP\b")


def test_captions_survive_a_server_restart_and_a_reload(page, server):
    page.start_camera("L")
    page.expect_text(CAPTIONS, "L")
    server.kill()
    try:
        page.expect_match("#notice", "Your text is safe")
        page.click("Stop the camera")
        page.expect_texts("#notice", [])
        page.start_camera("V")
        page.expect_match("#notice", "Your text is safe")
    finally:
        server.start()
    page.expect_text(CAPTIONS, "L V")
    page.expect_texts("#notice", [])
    page.reload()
    page.expect_text(CAPTIONS, "L V")


def test_editing_by_touch(scripted_page):
    page = scripted_page
    send_text(page, "MY NANME IS ")
    tap_token(page, 5)
    page.click("Delete")
    page.expect_text(CAPTIONS, "MY NAME IS")
    tap_token(page, 3)
    page.click("Join")
    page.expect_text(CAPTIONS, "MYNAME IS")
    page.click("Split")
    page.expect_text(CAPTIONS, "MY NAME IS")
    tap_token(page, 0)
    page.click("X")
    page.expect_text(CAPTIONS, "XY NAME IS")
    for action, text, expected in [("Insert before", "s", "SXY NAME IS"), ("Replace", "om", "OMXY NAME IS")]:
        if not page.get_texts(f"{CAPTIONS} .selected"):
            tap_token(page, 0)
        page.click("Type")
        page.fill("#live-captions input", text)
        page.click(action)
        page.expect_text(CAPTIONS, expected)
    page.click("Clear")
    page.expect_text(CAPTIONS, "")
    for _ in range(7):
        page.click("Undo")
    page.expect_text(CAPTIONS, "MY NANME IS")
    page.click("Redo")
    page.expect_text(CAPTIONS, "MY NAME IS")
    page.click("Undo")
    tap_token(page, 4)
    page.click("NAME")
    page.expect_text(CAPTIONS, "MY NAME IS")


def test_editing_by_keyboard_while_signs_arrive(scripted_page):
    page = scripted_page
    send_text(page, "NANME ")
    page.find(CAPTIONS).send_keys(Keys.LEFT * 3)
    page.expect_text(f"{CAPTIONS} .selected", "N")
    send_text(page, "OK", start=10)
    press_keys(page, Keys.BACKSPACE)
    page.expect_text(CAPTIONS, "NAME OK")
    press_keys(page, Keys.HOME, "g", Keys.RIGHT, Keys.ENTER, "r ")
    page.expect_text(CAPTIONS, "GR AME OK")
    press_keys(page, Keys.BACKSPACE, Keys.DELETE)
    page.expect_text(CAPTIONS, "GRME OK")
    press_shortcut(page, "z")
    page.expect_text(CAPTIONS, "GRAME OK")
    press_shortcut(page, "y")
    page.expect_text(CAPTIONS, "GRME OK")

    # A deleted pending sign stays deleted when the server finalizes it.
    page.send_update(pending=[create_sign("Q", 20)])
    press_keys(page, Keys.BACKSPACE)
    page.send_update(finished=[create_sign("Q", 20), create_sign("S", 21)])
    page.expect_text(CAPTIONS, "GRME OKS")
    page.run("URL.createObjectURL = (blob) => (blob.text().then((text) => (mocks.download = text)), '#')")
    page.run("HTMLAnchorElement.prototype.click = () => {}")
    page.click("Save subtitles")
    assert re.match(r"1\n00:00:00,000 --> \S+\nGRME", wait_until(lambda: page.run("return mocks.download")))


def test_uncertain_word_is_offered_and_inserted_at_its_time(scripted_page):
    page = scripted_page
    page.send_update(finished=[create_sign("my", 0, is_letter=False), {"word_end": True}])
    page.send_update(candidates=[create_sign("name", 2, ["chair", MARKUP], is_letter=False)])
    send_text(page, "BO", start=4)
    page.expect_text(CAPTIONS, "my BO")
    page.expect_texts("#live-captions .candidates button", ["name", "chair", MARKUP])
    page.click("chair")
    page.expect_text(CAPTIONS, "my chair BO")
    page.expect_texts("#live-captions .candidates button", [])
    page.send_update(finished=[create_sign("mom", 9, is_letter=False) | {"synonyms": ["mother"]}])
    page.click("mother")
    page.expect_text(CAPTIONS, "my chair BO mother")


# Conversation and speech


def test_conversation_speaks_only_confirmed_text_and_survives_a_reload(scripted_page):
    page = scripted_page
    page.run("mocks.setSpeechEvents(['start', 'end'])")
    page.open_tab("Conversation")
    send_text(page, "HI YOU")
    page.expect_text(DRAFT, "HI YOU")
    assert page.run("return mocks.spoken") == []
    page.click("This is right: say it")
    for reply in ("   ", MARKUP):
        page.fill("#reply", reply + Keys.ENTER)
    page.click("I need an interpreter")
    page.expect_texts("#messages .status", ["Spoken", "Spoken"])
    assert page.run("return mocks.spoken") == [["hi you", "local"], ["I need an interpreter", "local"]]
    send_text(page, "OK", start=20)

    page.reload()
    page.click("Wipe the conversation")
    page.click("Cancel")
    page.expect_texts("#messages bdi", ["HI YOU", MARKUP, "I need an interpreter"])
    page.expect_text(DRAFT, "OK")
    page.click("Wipe the conversation")
    page.click("Wipe")
    page.expect_text(DRAFT, "")
    assert page.get_texts("#draft button:enabled") == ["Type"]
    page.reload()
    assert page.get_texts(f"#messages bdi, {DRAFT} bdi") == []


def test_speech_status_reports_the_engines_events(page):
    page.open_tab("Conversation")
    page.run("mocks.setSpeechEvents(['error'])")
    page.click("I need an interpreter")
    page.expect_text("#messages .status", "Not spoken, as the browser speaks only after a tap")
    page.run("mocks.setSpeechEvents([])")  # as on iOS before the first tap
    page.click("Say again")
    page.expect_text("#messages .status", "Not spoken, as the voice did not start")
    page.run("mocks.setSpeechEvents(['start', 'end']); speechSynthesis.getVoices = () => []")
    page.click("Say again")
    page.expect_text("#messages .status", "Not spoken, as this browser has no offline voice")

    page.open_tab("Live")
    page.find(CAPTIONS).send_keys("hi")
    page.run("mocks.setSpeechEvents(['start'])")
    page.click("Speak")
    page.expect_text("#live-status", "Speaking: hi")


@chromium_only
def test_long_draft_and_reply_stay_visible_on_a_phone(scripted_page, phone):
    page = scripted_page
    is_clipped = "return arguments[0].scrollHeight > arguments[0].clientHeight + 8"
    send_text(page, "MY NAME IS ANA AND I NEED A DOCTOR TODAY")
    assert not page.run(is_clipped, page.find(CAPTIONS))
    page.open_tab("Conversation")
    for reply in ("Hello", "Please go to the second floor. " * 12):
        page.fill("#reply", reply + Keys.ENTER)
    assert is_on_screen(page, "#messages > :last-child small") and is_on_screen(page, "#confirm")
    send_text(page, "MY NAME IS ANA AND I NEED A DOCTOR TODAY")
    assert is_on_screen(page, f"{DRAFT} [data-index='0']") and is_on_screen(page, f"{DRAFT} .latest")
    assert is_on_screen(page, "#confirm")


# Signs and practice


def test_search_covers_every_model_and_paths_show_without_motion(page):
    page.open_tab("Signs")
    page.expect_match("#sign-count", "26 signs.*not been reviewed by a deaf signer")
    page.expect_match("#sign-list li:nth-child(13)", "Three fingers fold over the thumb")
    page.fill("#search", "help")
    page.expect_match("#sign-list li", "helpIn isl-emergency")
    page.expect_match("#model-card", "Do not rely on it")
    page.fill("#search", "qqqq")
    page.expect_match("#sign-count", "No installed model has this sign")

    page.run("document.getElementById('animate').click()")
    page.fill("#search", "j")
    page.expect_text("#sign-list li:first-child h3", "J")
    for arrow_or_thumb_color in ([0x0A, 0x9F, 0x7C], [0xF2, 0x86, 0x3D]):
        wait_until(lambda rgb=arrow_or_thumb_color: count_pixels(page, "#sign-list canvas", rgb) > 200)


@chromium_only
def test_fingers_are_drawn_in_depth_order(page):
    script = """
        const { listPartsByDepth } = await import("/hand-renderer.js");
        return listPartsByDepth(arguments[0]).map(({ finger }) => finger);
    """
    hand = np.array(signlens.load().manifest.labels[0].pose[0])[:, :2]
    for thumb_depth, expected_index in [(-1, -1), (1, 0)]:
        depths = np.zeros((21, 1))
        depths[1:5] = thumb_depth
        assert page.run(script, np.hstack([hand, depths]).tolist())[expected_index] == 0


def test_trial_names_the_sign_seen_and_the_finger_that_differs(page):
    page.show_hand("L")
    page.open_tab("Signs")
    page.click("Try it: V")
    page.expect_text("#current-sign", "L")
    page.expect_text("#hint, #practice-status", "Make the sign, then lower your hand.")
    wait_until(lambda: page.run("return mocks.frameCount") > 15)
    page.show_hand("V")
    page.expect_match("#practice-status", "That was read as L.*Straighten your middle finger")
    page.run("mocks.frameCount = 0")
    wait_until(lambda: page.run("return mocks.frameCount") > 15)
    page.show_hand(None)
    page.expect_text("#practice-status", "✓ That matches V")


def test_trial_ignores_pending_signs(scripted_page):
    page = scripted_page
    page.open_tab("Signs")
    page.click("Try it: I")
    page.send_update(pending=[create_sign("I")], current=create_sign("I") | {"box": [0, 0, 9, 9]})
    page.expect_text("#practice-status", "Make the sign, then lower your hand.")
    page.send_update(finished=[create_sign("J")])
    page.expect_text("#practice-status", "That was read as J.")


def test_drill_remembers_weak_letters(scripted_page):
    page = scripted_page
    page.open_tab("Signs")
    page.click("Spelling drill")
    (word,) = wait_until(lambda: page.get_texts("#drill-word bdi"))
    send_text(page, "??")
    page.expect_text("#drill-weak-letters", f"Weak letters: {word[0]} (1 of 1 missed)")
    send_text(page, word)
    page.expect_match("#practice-status", f"✓ {word}: {len(word) - 1} of {len(word)} at the first try")
    page.reload()
    page.show_hand(None)
    page.click("Spelling drill")
    page.expect_match("#drill-weak-letters", f"Weak letters: {word[0]} ")
    page.click("Reset progress")
    page.click("Reset")
    page.expect_text("#drill-weak-letters", "No weak letters so far.")


@chromium_only
def test_drill_prefers_words_with_weak_letters(page):
    script = """
        const { Drill } = await import("/drill.js");
        const signs = [..."ABCDEF"].map((text) => ({ text, is_letter: true }));
        const history = Object.fromEntries(signs.map(({ text }) => [text, [text !== "F"]]));
        localStorage.setItem("signlens-drill-test", JSON.stringify(history));
        let seed = 1;
        Math.random = () => (seed = (seed * 16807) % 2147483647) / 2147483647;
        const chooseWord = () => new Drill({ id: "test", signs }, ["BAD", "CAB", "BED", "FAD", "ACE"]).signs;
        return Array.from({ length: 100 }, chooseWord).filter((word) => word[0].text === "F").length;
    """
    assert page.run(script) > 70


# Look up


def test_lookup_shows_candidates_beside_a_replay(page, video, photo):
    page.open_tab("Look up")
    page.select("#lookup-model", "isl-emergency")
    page.expect_match("#model-notice", "Do not rely on it")
    page.drop_file(video)
    expected = [candidate.label for candidate in signlens.load("isl-emergency").read(video).candidates]
    page.expect_texts("#lookup-results h3", expected)
    assert page.get_texts("#lookup-results figcaption") == ["The sign", "Your hands"] * 5
    wait_until(lambda: count_pixels(page, "#lookup-results figure:last-child canvas", [0xF2, 0x86, 0x3D]))

    page.drop_file(photo)
    page.expect_match("#lookup-status", "No moving hand was seen")


@needs_media_recorder
def test_lookup_records_a_sign_at_the_camera(page):
    page.open_tab("Look up")
    page.play_frames(create_waving_frames("open"))
    page.click("Make a sign")
    wait_until(lambda: len(page.get_texts("#lookup-results h3")) == 5)


@chromium_only
def test_asl_words_are_paged_combined_with_spelling_and_show_their_terms(scripted_page):
    if "asl-words" not in list_model_names():
        pytest.skip("needs pip install ./models/asl-words")
    page = scripted_page
    page.select("#model", "ASL words and spelling")
    assert page.run("return mocks.socket.url").endswith("?model=asl-words&model=asl-alphabet")
    page.expect_match("#model-notice mark", "commercial")
    page.open_tab("Look up")
    page.expect_text("#lookup-model", "asl-words")
    page.open_tab("Signs")
    page.expect_match("#sign-count", r"^2,\d{3} signs")
    page.click("Show more")
    assert len(page.get_texts("#sign-list li")) == 72


# Teach


def test_still_signs_are_recorded_trained_and_read_after_a_reload(page, server):
    page.show_hand("horns")
    page.open_tab("Teach")
    page.fill("#label", "  ")
    page.click("Record")
    page.expect_text("#record-status", "Type the name of the sign.")
    page.fill("#label", ARABIC)
    page.fill("#signer", MARKUP)
    page.fill("#count", "2")
    page.click("Record")
    page.expect_text("#record-status", "Saved 2 of 2.")
    page.expect_text("#model-state p", "Not trained yet.")
    page.click("Train")
    page.expect_text("#model-state b", "Ready: it knows 1 sign.")
    page.click("Use it live")
    page.reload()
    page.start_camera("horns")
    page.expect_text(CAPTIONS, ARABIC)
    assert page.find(CAPTIONS).get_attribute("dir") == "rtl"

    page.open_tab("Teach")
    page.click(f"Delete the person {MARKUP}")
    page.click("Delete")
    page.expect_text("#examples", "No examples yet.")
    page.expect_text("#model", "asl-alphabet")
    assert [path.name for path in server.data_directory.glob("*/[!.]*")] == ["metadata.csv"]


@needs_media_recorder
def test_moving_signs_are_recorded_and_trained_while_the_preview_streams(page):
    page.play_frames(create_waving_frames("open"))
    page.open_tab("Teach")
    page.fill("#label", "wave")
    page.fill("#signer", "Ana")
    page.select("#kind", "moves")
    page.fill("#count", "1")
    page.click("Record")
    page.expect_text("#record-status", "Saved 1 of 1.")
    page.expect_match("#examples", "wave 1 example; record 2 more")
    page.run("mocks.watchText('#training-stage')")
    page.click("Train")
    page.run("mocks.frameCount = 0")
    page.expect_text("#model-state b", "Ready: it knows 1 sign.")
    assert page.run("return mocks.frameCount") > 0
    assert any(text.startswith("Training: ") for text in page.run("return mocks.watchedTexts"))
    page.open_tab("Look up")
    page.select("#lookup-model", "My signs")


def test_vocabularies_are_remembered_renamed_and_merged(page, server):
    copy_stored_vocabulary(server.data_directory)
    page.open_tab("Teach")
    page.expect_text("#vocabulary", "Front desk")
    page.click("New vocabulary")
    submit_dialog(page, "front DESK", "Create")
    page.expect_text("dialog .status", "There is already a vocabulary named Front desk.")
    submit_dialog(page, "Ward", "Create")
    page.expect_text("#vocabulary", "Ward")
    page.expect_texts("dialog", [])
    page.select("#base", "asl-digits")
    wait_until(
        lambda: "asl-digits" in next(server.data_directory.glob("ward-*/.vocabulary.json")).read_text()
    )
    page.reload()
    page.expect_texts("#vocabulary, #base", ["Ward", "asl-digits"])
    page.click("Rename the vocabulary")
    submit_dialog(page, "Hall", "Rename")
    page.expect_text("#vocabulary", "Hall")
    page.select("#vocabulary", "Front desk")
    page.click("Merge the vocabulary")
    page.click("Merge")
    page.expect_text("#vocabulary", "Hall")
    page.expect_texts("#people b", ["Zoë", "ben"])


@chromium_only
def test_teach_reports_the_true_state_after_edits(page, server):
    model_path = copy_stored_vocabulary(server.data_directory) / "model.signlens"
    model_content = model_path.read_bytes()
    with server.create_client() as api:
        upload_example(api, "stored", encode_jpeg(synthetic_hands.render_hand("L")), "=left", "Ben")
    page.open_tab("Teach")
    page.expect_match("#model-state", "^Out of date")
    page.click("Rename the person Ben")
    submit_dialog(page, "ben", "Rename")
    page.click("Merge")
    page.expect_texts("#people b", ["Zoë", "ben"])
    page.click("Delete example 5 of =left, by ben")
    page.expect_match("#model-state", "^Ready: it knows 2 signs")

    for name in ("4 of =left", "2 of =left", "4 of paz ✌"):
        page.click(f"Delete example {name}, by ben")
        wait_until(
            lambda name=name: (
                not page.run("return document.querySelector(arguments[0])", f"[title*='{name}, by ben']")
            )
        )
    page.click("Delete example 2 of paz ✌, by ben")
    page.expect_match("dialog", "Delete the last example by ben.*trained again")
    page.click("Cancel")
    assert model_path.read_bytes() == model_content
    page.click("Delete the sign paz ✌")
    page.click("Delete")
    page.expect_match("#model-state", "^Ready: it knows 1 sign")
    page.click("Rename the sign =left")
    submit_dialog(page, "el", "Rename")
    page.expect_texts("#examples b", ["el"])
    assert signlens.load(model_path).labels == ["el"]


# Files


def test_files_are_read_without_a_camera_and_follow_the_model(page, photo, tmp_path):
    page.run("mocks.denyCamera()")
    page.click("Start the camera")
    page.expect_match("#camera-message", "The camera is blocked")
    (broken_path := tmp_path / "broken.mp4").write_text("not a video")
    page.drop_file(broken_path)
    page.expect_match("#file-status", "broken.mp4: The file cannot be read")
    Image.open(photo).save(tiff_path := tmp_path / "l.tiff")  # most browsers cannot show TIFF
    page.drop_file(tiff_path)
    page.expect_texts("#file-status, #file-text", ["l.tiff, read by asl-alphabet.", "L"])
    page.find("#file-media img + .box")

    page.open_tab("Signs")
    page.select("#model", "asl-digits")
    page.open_tab("Files")
    page.expect_text("#file-status", "l.tiff, read by asl-digits.")
    assert page.get_texts("#file-text") != ["L"]


def test_unplayable_video_gets_a_player_and_a_timeline_that_follows(page, tmp_path):
    path = tmp_path / "clip.avi"
    write_mjpeg_video(path, synthetic_hands.render_spelling(["L", "V", *[None] * 14, "Y"], fps=10))
    page.drop_file(path)
    page.expect_text("#file-text", "LV Y")
    page.expect_texts("#timeline button", ["L", "V", "Y"])
    page.run("arguments[0].currentTime = 13.2", page.find("#file-media video"))
    page.expect_text("#timeline .active", "Y")
    assert page.run("return arguments[0].scrollLeft", page.find("#timeline")) > 0


# Layout


@chromium_only
def test_every_tab_is_accessible_and_fits_a_small_phone(scripted_page, server, video, phone):
    page = scripted_page
    copy_stored_vocabulary(server.data_directory)
    send_text(page, "HEL")
    page.drop_file(video)
    page.find("#timeline button")
    page.select("#model", "isl-emergency")
    axe = Axe(page.driver)
    axe.inject()
    list_defects = """
        const controls = [...document.querySelectorAll("button, select, input, nav a, a.button")]
            .filter((element) => element.checkVisibility())
            .map((element) => element.closest("label.check") ?? element);
        const { clientWidth, scrollWidth } = document.documentElement;
        const defects = controls.filter((element) => {
            const { width, height, right } = element.getBoundingClientRect();
            const isClipped = right > clientWidth && !element.closest(".choices, #timeline");
            return Math.min(width, height) < 43.9 || isClipped;
        }).map((element) => element.outerHTML);
        return scrollWidth > clientWidth ? ["horizontal overflow", ...defects] : defects;
    """
    for tab in TABS:
        page.open_tab(tab)
        page.find(
            {"Signs": "#sign-list canvas", "Teach": ".example", "Files": "#file-media video"}.get(tab, "main")
        )
        if tab != "Teach":
            page.expect_match("#model-notice", r"\w" if tab == "Look up" else "Do not rely on it")
        for color_scheme, font_size in [("dark", 32), ("light", 16)]:
            page.emulate_screen(320, 640, color_scheme, font_size)
            assert page.run(list_defects) == [], (tab, font_size)
            violations = axe.run(options={"resultTypes": ["violations"]}, context="document")["violations"]
            serious = [item for item in violations if item["impact"] in ("serious", "critical")]
            assert [(item["id"], item["nodes"][0]["html"]) for item in serious] == [], tab
