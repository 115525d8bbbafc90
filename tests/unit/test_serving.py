import json
import os
import queue
import re
import shutil
import socket
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import requests
from libretranslatepy import LibreTranslateAPI
from selenium import webdriver
from selenium.webdriver.support.select import Select
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.serving.batcher import TURN_CHARACTERS, Batcher
from m2scale.text.pipeline import Translation
from tests.support.jobs import m2scale, wait_until
from tests.unit.test_decoding import HARD_LINES, LINES


@pytest.fixture(scope="module")
def url(model):
    with m2scale(
        "serve", model, "--port=0", "--api-key=key", "--max-request-bytes=20000", "--cors=https://app.example"
    ) as server:
        yield server.wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.stderr))[0]


def post(url, **fields):
    body = json.dumps({"source": "qaa", "target": "en", "api_key": "key"} | fields).encode()
    try:
        with urllib.request.urlopen(
            urllib.request.Request(f"{url}/translate", body, {"Content-Type": "application/json"})
        ) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_32_libretranslate_clients_get_what_the_translator_gives(url, model):
    client, translator = LibreTranslateAPI(url, "key"), Translator.load(model)
    assert [language["code"] for language in client.languages()] == ["en", "qaa", "qab"]
    asked = [(line, target) for line in LINES for target in ("en", "qab")]
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda each: client.translate(each[0], "qaa", each[1]), asked))
    assert answers == [translator.translate([line], "qaa", target)[0] for line, target in asked]


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
@pytest.mark.parametrize("width", [1100, 360])
def test_the_page_in_a_browser(url, model, tmp_path, width):
    options, translator = webdriver.ChromeOptions(), Translator.load(model)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_experimental_option(
        "mobileEmulation", {"deviceMetrics": {"width": width, "height": 700, "touch": False}}
    )
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(url)
        find, text = partial(browser.find_element, "css selector"), "dog <img src=x onerror=alert(1)> sees fox"
        wait_until(lambda: "English" in find("[name=target]").text, 60)
        Select(find("[name=source]")).select_by_visible_text("English")
        Select(find("[name=target]")).select_by_value("qaa")
        find("textarea").send_keys(text)
        wait_until(lambda: "api_key" in find("[role=alert]").text, 60)
        find("[name=api_key]").send_keys("key")
        (there,) = translator.translate([text], "en", "qaa")
        wait_until(lambda: find("output").text == there, 60)
        assert browser.find_elements("css selector", "img") == []

        Select(find("[name=wait]")).select_by_value("3")
        find("textarea").clear()
        find("textarea").send_keys("two old dog sees ")
        (whole,) = translator.translate(["two old dog sees red fox"], "en", "qaa", wait=3)
        wait_until(lambda: find("output").text == " ".join(whole.split()[:2]), 60)
        find("textarea").send_keys("red fox\n")
        wait_until(lambda: find("output").text == whole, 60)
        Select(find("[name=wait]")).select_by_value("")
        find("textarea").clear()
        find("textarea").send_keys(text)
        wait_until(lambda: find("output").text == there, 60)

        find("#swap").click()
        wait_until(lambda: find("output").text == translator.translate([there], "qaa", "en")[0], 60)
        (tmp_path / "notes.txt").write_text(LINES[0])
        find("[name=file]").send_keys(str(tmp_path / "notes.txt"))
        wait_until(find("#download").is_displayed, 60)
        with urllib.request.urlopen(find("#download").get_attribute("href")) as reply:
            assert [reply.read().decode()] == translator.translate(LINES[:1], "qaa", "en")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width


def open_stream(url, origin=None):
    return connect(f"{url.replace('http', 'ws')}/stream", origin=origin, proxy=None)


def test_the_websocket_answers_each_word_as_it_comes(url, model):
    words, answers = LINES[0].split(), []
    with open_stream(url, "https://app.example") as stream:
        stream.send(json.dumps({"source": "qaa", "target": "en", "wait": 2, "api_key": "key"}))
        for message in [*({"q": word} for word in words), {"end": True}]:
            stream.send(json.dumps(message))
            answers.append(json.loads(stream.recv(60)))
    assert [(bool(each["text"]), each["read"]) for each in answers[:2]] == [(False, 1), (True, 2)]
    assert [each["end"] for each in answers] == [False] * len(words) + [True]
    assert ["".join(each["text"] for each in answers)] == Translator.load(model).translate(
        LINES[:1], "qaa", "en", wait=2
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"api_key": ""}, "api_key"),
        ({"wait": 0}, "Wait for"),
        ({"glossary": {"a": "b"}}, "glossary"),
        ({"wiat": 1}, "wait"),
    ],
)
def test_a_bad_stream_gets_its_reason(url, fields, cause):
    with open_stream(url) as stream:
        stream.send(json.dumps({"source": "qaa", "target": "en", "api_key": "key"} | fields))
        assert cause in json.loads(stream.recv(60))["error"]


def test_another_sites_page_cannot_open_a_stream(url):
    with pytest.raises(InvalidStatus, match="403"):
        open_stream(url, "https://other.example")


def test_html_alternatives_and_a_glossary(url, model):
    translator, line = Translator.load(model), LINES[0].replace(" ", " <b>", 1) + "</b>"
    assert post(url, q=f"<p>{line}</p>", format="html")[1] == {
        "translatedText": f"<p>{translator.translate([line], 'qaa', 'en')[0]}</p>"
    }
    best, *others = (each.text for each in translator.candidates(LINES[:1], "qaa", ["en"], n_best=3)["en"][0])
    assert post(url, q=LINES[0], alternatives=2)[1] == {"translatedText": best, "alternatives": others}
    assert "Acme" in post(url, q=LINES[0], glossary={LINES[0].split()[0]: "Acme"})[1]["translatedText"]


def test_the_language_is_detected(url):
    texts = generate(3, seed=3)
    for code in ("en", "qaa", "qab"):
        assert LibreTranslateAPI(url, "key").detect(" ".join(texts[code]))[0]["language"] == code
    found = post(url, q=LINES[0], source="auto")[1]
    assert (found["detectedLanguage"]["language"], found["translatedText"]) == (
        "qaa",
        post(url, q=LINES[0])[1]["translatedText"],
    )


def test_multipart_text_and_files_and_the_metrics_that_count_them(url):
    fields, page = {"source": "qaa", "target": "en", "api_key": "key"}, f"<p>{LINES[0]}</p>"
    answer = requests.post(f"{url}/translate", fields, files={"q": (None, LINES[0])}).json()
    assert answer == post(url, q=LINES[0])[1]
    link = requests.post(f"{url}/translate_file", fields, files={"file": ("../a b.html", page)}).json()[
        "translatedFileUrl"
    ]
    file = requests.get(link)
    assert file.text == f"<p>{answer['translatedText']}</p>"
    assert file.headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%20b.en.html"
    assert requests.post(f"{url}/translate_file", fields, files={"file": ("a.docx", page)}).status_code == 400
    assert 'm2scale_requests_total{route="/translate_file",status="400"} 1.0' in requests.get(f"{url}/metrics").text


@pytest.mark.parametrize(("origin", "allowed"), [("https://app.example", True), ("https://other.example", False)])
def test_only_the_named_origin_may_call(url, origin, allowed):
    assert (
        "Access-Control-Allow-Origin" in requests.get(f"{url}/languages", headers={"Origin": origin}).headers
    ) == allowed


def test_lines_and_lists_keep_their_shape(url, model):
    expected = Translator.load(model).translate(HARD_LINES, "qaa", "en")
    assert post(url, q=HARD_LINES) == (200, {"translatedText": expected})
    assert post(url, q="\n".join(HARD_LINES)) == (200, {"translatedText": "\n".join(expected)})


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"q": "a", "api_key": "wrong"}, 403),
        ({"q": "a" * 30000}, 413),
        ({"q": "a", "target": "xx"}, 400),
        ({}, 400),
        ({"q": "\ud800"}, 400),
        ({"q": "a", "formality": "more"}, 400),
        ({"q": "a", "domain": "legal"}, 400),
    ],
    ids=["key", "size", "language", "no text", "half a character", "unknown field", "unknown domain"],
)
def test_a_bad_request_gets_its_status_and_a_reason(url, fields, status):
    got, answer = post(url, **fields)
    assert (got, list(answer)) == (status, ["error"])


def test_waiting_requests_form_one_batch_and_the_queue_is_bounded():
    class Held:
        def candidates(self, lines, source, targets, beam):
            batches.append(lines)
            busy.set()
            release.wait()
            return {"y": [[Translation(line.upper(), 0)] for line in lines]}

    batches, busy, release = [], threading.Event(), threading.Event()
    batcher = Batcher(Held(), beam=1, max_waiting=2)
    answers = [batcher.submit(["a"], "x", "y")]
    busy.wait()
    answers += [batcher.submit(["b", "c"], "x", "y"), batcher.submit(["d"], "x", "y")]
    with pytest.raises(queue.Full):
        batcher.submit(["e"], "x", "y")
    release.set()
    assert [answer.result() for answer in answers] == [[["A"]], [["B"], ["C"]], [["D"]]]
    assert batches == [["a"], ["b", "c", "d"]]


def test_a_long_request_lets_others_in_and_stops_when_it_is_cancelled(model, monkeypatch):
    translator, turns, permits = Translator.load(model), queue.Queue(), threading.Semaphore(0)
    candidates, expected = translator.candidates, translator.translate(LINES[:1], "qaa", "en", beam=1)

    def held(lines, *direction, beam):
        turns.put(lines)
        permits.acquire()
        return candidates(lines, *direction, beam=1)

    monkeypatch.setattr(translator, "candidates", held)
    batcher = Batcher(translator, beam=1, max_waiting=9)
    long = batcher.submit([" ".join(LINES * 100)], "qaa", "en")
    assert sum(map(len, turns.get())) < 2 * TURN_CHARACTERS
    short = batcher.submit(LINES[:1], "qaa", "en")
    permits.release(2)
    assert (short.result(60), long.done()) == ([expected], False)
    assert [LINES[0] in turns.get(), LINES[0] in turns.get()] == [True, False]
    long.cancel()
    last = batcher.submit(LINES[1:2], "qaa", "en")
    permits.release(2)
    assert (turns.get(), len(last.result(60))) == (LINES[1:2], 1)


def test_a_line_that_takes_several_turns_is_translated_as_a_whole_one_is(url, model):
    line = " ".join(LINES * 4)
    assert post(url, q=line)[1]["translatedText"] == Translator.load(model).translate([line], "qaa", "en")[0]


def test_work_stops_when_its_client_has_gone_and_nothing_is_logged(model):
    body = json.dumps({"source": "qaa", "target": "en", "q": generate(100_000, seed=3)["qaa"]}).encode()
    head = (
        f"POST /translate HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with m2scale("serve", model, "--port=0", "--max-request-bytes=9000000") as server:
        address = server.wait_for(lambda: re.search(r"http://127\.0\.0\.1:(\d+)", server.stderr))

        def characters_taken():
            metrics = requests.get(f"{address[0]}/metrics").text
            return sum(map(float, re.findall(r"(?m)^m2scale_characters_total.* (\S+)$", metrics)))

        for stage in ("sending", "reading", "translating"):
            earlier = characters_taken()
            with socket.create_connection(("127.0.0.1", int(address[1]))) as client:
                client.sendall(head.encode() + (body[:100] if stage == "sending" else body))
                assert post(address[0], q=LINES[0])[0] == post(address[0], q=LINES[1])[0] == 200
                if stage == "translating":
                    wait_until(lambda earlier=earlier: characters_taken() > earlier + 100_000)
            for _ in range(3):  # turns, in which the long request would still take part
                post(address[0], q=LINES[0])
            before = server.popen.cpu_times().user
            time.sleep(1)
            assert server.popen.cpu_times().user - before < 0.1, stage
        assert "Traceback" not in server.stderr
