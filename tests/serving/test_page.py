"""The page, in a real browser. Set M2SCALE_SCREENSHOTS to a folder to get pictures of its states."""

import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from m2scale.text.glossary import Glossary
from tests.support.jobs import wait_until
from tests.support.stored import format_2_lines

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")

LINES = format_2_lines("en")
DESKTOP, PHONE = (1100, 700), (375, 553)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-dev-shm-usage force-prefers-reduced-motion"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser


class Page:
    def __init__(self, browser, downloads):
        self.browser, self.downloads = browser, downloads
        browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(downloads)})

    def open(self, server, size=DESKTOP, **choices):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.browser.get(server.url)
        self.choose(**choices)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def value(self, name):
        return self.find(f"[name={name}]").get_property("value")

    @property
    def languages(self):
        return self.value("source"), self.value("target")

    def menu(self, name):
        script = "const [menu] = arguments; return menu.checkVisibility() ? [...menu].map((o) => o.value) : []"
        return self.browser.execute_script(script, self.find(f"[name={name}]"))

    def choose(self, **choices):
        for name, value in choices.items():
            wait_until(lambda name=name, value=value: value in self.menu(name), 30)
            Select(self.find(f"[name={name}]")).select_by_value(value)

    def type(self, *keys):
        self.find("textarea").send_keys(*keys)

    def paste(self, text):
        """In place of the whole text."""
        self.browser.execute_script("arguments[0].focus(); arguments[0].select()", self.find("textarea"))
        self.browser.execute_cdp_cmd("Input.insertText", {"text": text})

    def upload(self, path, content):
        path.write_bytes(content)
        self.find("[name=file]").send_keys(str(path))

    def download(self):
        """The saved file's name and text."""
        self.shows("#download", "Download")
        file = self.downloads / self.find("#download").get_property("download")
        file.unlink(missing_ok=True)
        self.find("#download").click()
        wait_until(lambda: file.exists() and file.stat().st_size, 30)
        return file.name, file.read_text()

    def _expect(self, read, is_right):
        try:
            wait_until(lambda: is_right(read()), 30, pause=0.1)
        except AssertionError:
            pytest.fail(f"Got {read()!r} from a page that says:\n{self.find('body').text}")

    def shows(self, selector, words):
        self._expect(lambda: self.find(selector).text, lambda text: words in text)

    def translates_to(self, expected):
        """The output is this, is not greyed, and nothing more is under way."""
        script = "const o = document.querySelector('output'); return [o.textContent, o.className, o.ariaBusy]"
        self._expect(lambda: self.browser.execute_script(script), lambda state: state == [expected, "", "false"])

    def is_in_view(self, selector):
        script = "const box = arguments[0].getBoundingClientRect(); return box.top >= 0 && box.bottom <= innerHeight"
        return self.find(selector).is_displayed() and self.browser.execute_script(script, self.find(selector))

    def screenshot(self, name):
        if folder := os.environ.get("M2SCALE_SCREENSHOTS"):
            self.browser.save_screenshot(Path(folder, f"{name}.png"))


@pytest.fixture
def page(browser, tmp_path):
    (tmp_path / "downloads").mkdir()
    yield Page(browser, tmp_path / "downloads")
    browser.execute_script("localStorage.clear(); sessionStorage.clear()")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def one(translator, text, source="en", target="qab", **options):
    return "\n".join(translator.translate(text.split("\n"), source, target, **options))


def test_an_old_translation_is_marked_while_the_new_one_is_awaited(page, serve, translator):
    page.open(server := serve(translator), source="en", target="qab")
    page.paste(text := "dog <img src=x onerror=alert(1)> sees fox")
    page.translates_to(one(translator, text))
    assert page.browser.find_elements("css selector", "img") == []
    server.held.add("/translate")
    page.paste(LINES[1])
    page.shows("#text-status.working", "Translating")
    assert page.find("output.stale").get_property("textContent") == one(translator, text)
    page.screenshot("working")
    server.held.clear()
    page.translates_to(one(translator, LINES[1]))
    assert page.find("#text-status").text == ""


@pytest.mark.needs_kind("simultaneous")
def test_live_mode_keeps_lines_apart_when_one_is_edited(page, serve, translator):
    page.open(server := serve(translator), source="en", target="qab", wait="3")
    page.type("two old dog sees ")
    page.translates_to(begun := " ".join(one(translator, "two old dog sees red fox", wait=3).split()[:2]))
    page.shows("#text-status", "Waiting for more words")
    page.screenshot("live-waiting")
    page.type(rest := f"red fox\n{LINES[1]}\n\n{LINES[2]}\n")
    page.translates_to(one(translator, f"two old dog sees {rest}", wait=3))
    assert server.paths.count("/stream") == 1

    page.type("two old dog sees ", Keys.CONTROL, Keys.HOME, Keys.NULL, Keys.DELETE * 3, "five")
    assert page.value("q") == f"five old dog sees {rest}two old dog sees "
    page.translates_to(one(translator, f"five old dog sees {rest}", wait=3) + begun)
    page.screenshot("live-edited")


@pytest.mark.needs_kind("simultaneous")
def test_live_mode_finishes_a_sentence_at_its_full_stop_and_takes_back_a_deleted_word(page, serve, translator):
    page.open(serve(translator), source="en", target="qab", wait="3")
    for keys in (f"{LINES[0]}.", f" {LINES[1]}.", Keys.BACKSPACE * 6 + "fox.", "\n\u200b\n"):
        page.type(keys)
        page.translates_to(one(translator, page.value("q"), wait=3))


@pytest.mark.needs_kind("simultaneous")
def test_live_mode_reports_a_stopped_server_and_goes_on_afterwards(page, serve, translator):
    page.open(server := serve(translator), source="en", target="qab", wait="3")
    page.paste(f"{LINES[0]}\n")
    page.translates_to(one(translator, f"{LINES[0]}\n", wait=3))
    server.stop()
    page.type(f"{LINES[1]}\n")
    page.shows("#text-error", "does not answer")
    server.start()
    page.find("#retry").click()
    page.translates_to(one(translator, f"{LINES[0]}\n{LINES[1]}\n", wait=3))


def test_a_swap_can_always_be_undone(page, serve, translator):
    page.open(serve(translator), source="en", target="qab")
    page.paste(LINES[0])
    there = one(translator, LINES[0])
    for undo in (
        page.find("#swap").click,
        page.find("#restore").click,
        lambda: page.type(Keys.CONTROL, "z"),
        lambda: (page.browser.refresh(), page.translates_to(back), page.find("#restore").click()),
    ):
        page.translates_to(there)
        page.find("#swap").click()
        assert (page.value("q"), page.languages) == (there, ("qab", "en"))
        page.translates_to(back := one(translator, there, "qab", "en"))
        page.screenshot("swapped")
        undo()
        assert (page.value("q"), page.languages) == (LINES[0], ("en", "qab"))
    page.translates_to(there)
    ActionChains(page.browser).double_click(page.find("#swap")).perform()
    assert (page.value("q"), page.languages) == (LINES[0], ("en", "qab"))

    page.translates_to(there)
    page.find("#swap").click()
    page.type(" edited")
    for expected in (LINES[0], f"{there} edited"):
        page.find("#restore").click()
        assert page.value("q") == expected


@pytest.mark.parametrize("fault", ["slow", "stopped"])
def test_a_swap_keeps_a_text_whose_translation_has_not_come(page, serve, translator, fault):
    page.open(server := serve(translator), source="en", target="qab")
    page.paste(LINES[0])
    page.translates_to(one(translator, LINES[0]))
    server.held.add("/translate") if fault == "slow" else server.stop()
    page.paste(LINES[1])
    if fault == "stopped":
        page.shows("#text-error", "The server does not answer.")
        page.shows("#text-status", "out of date")
        page.screenshot("stopped")
    page.find("#swap").click()
    assert (page.value("q"), page.languages) == (LINES[1], ("qab", "en"))


def test_a_slow_file_shows_its_work_and_the_download_follows_the_languages(page, serve, translator, tmp_path):
    page.open(server := serve(translator), source="en", target="qab")
    server.held.add("/translate_file")
    page.upload(tmp_path / "my notés.txt", LINES[0].encode())
    page.shows("#file-status.working", "Translating my notés.txt")
    wait_until(lambda: page.find("#file-status").get_attribute("data-elapsed"), 30)
    page.screenshot("slow-file")
    server.held.clear()
    assert page.download() == ("my notés.qab.txt", one(translator, LINES[0]))

    server.held.add("/translate_file")
    page.find("#swap").click()
    assert not page.find("#download").is_displayed()
    server.held.clear()
    page.shows("#download", "my notés.en.txt")
    server.broken.add("/download_file")  # as when it has expired
    assert page.download() == ("my notés.en.txt", one(translator, LINES[0], "qab", "en"))

    server.held.add("/translate_file")
    page.upload(tmp_path / "other.txt", LINES[1].encode())
    page.find("#cancel").click()
    assert [page.value("file"), page.find("#file-status").text, page.find("#download").text] == ["", "", ""]


def test_a_files_error_is_clear_and_outlasts_a_text_result(page, serve, translator, tmp_path):
    page.open(server := serve(translator, max_file_bytes=5 << 20), source="en", target="qab")
    server.broken.add("/download_file")
    for name, content, message in [
        ("big.txt", b"a" * (6 << 20), "big.txt is too large: this server takes up to 5 MB."),
        ("report.docx", b"PK", "report.docx cannot be translated."),
        ("good.txt", b"dog", "status 502"),
        ("latin.txt", "Grüße".encode("cp1252"), "latin.txt is not UTF-8 text. Save it as UTF-8, and try again."),
    ]:
        page.upload(tmp_path / name, content)
        page.shows("#file-error", message)
    page.paste(LINES[0])
    page.translates_to(one(translator, LINES[0]))
    page.shows("#file-error", "latin.txt")
    page.screenshot("file-error")


def test_the_key_and_each_error_of_a_text_are_in_view_on_a_phone(page, serve, translator):
    page.open(server := serve(translator, api_key="key", max_request_bytes=2048), PHONE, target="qab")
    page.paste(LINES[0])
    page.shows("#text-error", "This server needs an API key.")
    assert all(map(page.is_in_view, ["#text-error", "[name=api_key]", "textarea"]))
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= PHONE[0]
    page.screenshot("phone-key")
    page.find("[name=api_key]").send_keys("ke")
    page.shows("#text-error", "The API key is wrong.")
    page.find("[name=api_key]").send_keys("y")
    page.translates_to(one(translator, LINES[0]))
    page.shows("[name=source]", "English (detected)")
    assert not page.find("#text-error").is_displayed()

    for text, message in [("Собака бежит по пляжу.", "language is not supported"), ("dog " * 600, "up to 2 KB")]:
        page.paste(text)
        page.shows("#text-error", message)
        assert page.is_in_view("#text-error")
        assert "detected" not in page.find("[name=source]").text
    server.broken.add("/translate")
    page.paste(LINES[1])
    page.shows("#text-error", "The server failed, with status 502.")


@pytest.mark.needs_kind("simultaneous")
def test_warnings_are_listed_for_the_text_and_for_the_file(page, serve, translator, tmp_path):
    page.open(serve(translator), source="qaa", target="en")
    page.paste(text := "mani tumu 1234 numi kaku")
    page.upload(tmp_path / "a.txt", text.encode())
    warning = translator.candidates([text], "qaa", ["en"])["en"][0][0].warnings[0]
    for part in ("text", "file"):
        page.shows(f"#{part}-warnings", f"“{text}” {warning}")
    page.screenshot("warnings")
    page.choose(wait="3")
    page.type("\n")
    page.shows("#text-warnings", "Line 1: the translation lacks 1234.")


def test_a_busy_server_says_so(page, serve, translator):
    page.open(serve(translator, max_waiting=0), source="en", target="qab")
    page.paste(LINES[0])
    page.shows("#text-error", "The server is busy")


def test_a_page_that_cannot_load_its_languages_says_so_and_keeps_the_text(page, serve, translator):
    (server := serve(translator)).broken.add("/languages")
    page.open(server)
    page.shows("#text-error", "The languages could not be loaded.")
    page.paste(LINES[0])
    page.screenshot("no-languages")
    server.broken.clear()
    page.find("#retry").click()
    page.translates_to(one(translator, LINES[0]))


@pytest.mark.needs_kind("simultaneous")
def test_the_menus_offer_only_what_works_and_a_reload_remembers_them(page, serve, translator):
    page.open(serve(translator), source="en", target="qaa", wait="3")
    assert [page.menu(name) for name in ("wait", "domain", "decoder")] == [["", "3"], [], []]
    page.paste(text := f"{LINES[0]}\n")
    page.browser.refresh()
    page.translates_to(one(translator, text, target="qaa", wait=3))
    assert (page.languages, page.value("wait"), page.value("q")) == (("en", "qaa"), "3", text)
    page.choose(source="auto")
    page.translates_to(one(translator, text, target="qaa"))
    assert page.menu("wait") == []

    page.open(serve(translator, glossaries={None: Glossary({"goat": "Acme"})}), source="en", target="qab")
    page.paste(LINES[0])
    page.shows("output", "Acme")
    assert page.menu("wait") == []


@pytest.mark.needs_kind("simultaneous", "speech", "ctc", "domain", "synchronous")
def test_a_model_with_packs(page, serve, with_packs, tmp_path):
    page.open(serve(with_packs), source="en", target="qab", wait="adaptive")
    page.paste(text := "\n".join([*LINES, ""]))
    page.translates_to(one(with_packs, text, wait="adaptive"))
    page.screenshot("packs")
    page.choose(wait="", decoder="ctc")
    page.translates_to(one(with_packs, text, decoder="ctc"))
    assert [page.menu("wait"), page.menu("domain")] == [[], []]
    page.choose(decoder="", domain="domain")
    page.translates_to(one(with_packs, text, domain="domain"))
    assert page.menu("decoder") == []
    page.choose(domain="", decoder="ctc", target="qaa")
    page.translates_to(one(with_packs, text, target="qaa"))
    assert "ctc" not in page.menu("decoder")
    options = {}, {"wait": "adaptive"}, {"decoder": "ctc"}, {"domain": "domain"}
    assert len({one(with_packs, text, **each) for each in options}) == 4, "the checks above could not have failed"

    recording = Path(format_2_lines("en-speech")[0])
    page.choose(target="qab", decoder="")
    page.upload(tmp_path / "talk.flac", recording.read_bytes())
    page.shows("#file-error", "talk.flac is a recording. Choose en-speech")
    page.choose(source="en-speech")
    name, subtitles = page.download()
    assert (name, subtitles.split("\n")[2]) == ("talk.qab.srt", one(with_packs, str(recording), "en-speech"))
    assert (page.value("q"), page.find("#swap").is_enabled(), "en-speech" in page.menu("target")) == (
        text,
        False,
        False,
    )
    page.screenshot("speech")
