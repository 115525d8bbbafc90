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
from libretranslatepy import LibreTranslateAPI
from selenium import webdriver

from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.serving.batcher import TURN_CHARACTERS, Batcher
from tests.support.jobs import m2scale, wait_until
from tests.unit.test_decoding import HARD_LINES, LINES


@pytest.fixture(scope="module")
def url(model):
    with m2scale("serve", model, "--port=0", "--api-key=key", "--max-request-bytes=20000") as server:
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
def test_the_page_translates_in_a_browser_and_markup_stays_text(url, model):
    options, markup = webdriver.ChromeOptions(), "<img src=x onerror=alert(1)> &amp; </textarea>"
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(url)
        find = partial(browser.find_element, "css selector")
        wait_until(lambda: "qab" in find("[name=target]").text)

        def answer():
            find("button").click()
            return wait_until(lambda: find("output").text.strip("…"))

        find("textarea").send_keys(f"A dog. {markup}")
        assert "api_key" in answer()
        find("[name=api_key]").send_keys("key")
        assert answer() == Translator.load(model).translate([f"A dog. {markup}"], "en", "qaa")[0]
        browser.execute_script("document.querySelector('option').value = arguments[0]", markup)
        assert "<img src=x" in answer()  # the refusal quotes the language
        assert browser.find_elements("css selector", "img") == []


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
    ],
    ids=["key", "size", "language", "no text", "half a character"],
)
def test_a_bad_request_gets_its_status_and_a_reason(url, fields, status):
    got, answer = post(url, **fields)
    assert (got, list(answer)) == (status, ["error"])


def test_waiting_requests_form_one_batch_and_the_queue_is_bounded():
    class Held:
        def translate(self, lines, source, target, beam):
            batches.append(lines)
            busy.set()
            release.wait()
            return [line.upper() for line in lines]

    batches, busy, release = [], threading.Event(), threading.Event()
    batcher = Batcher(Held(), beam=1, max_waiting=2)
    answers = [batcher.submit(["a"], "x", "y")]
    busy.wait()
    answers += [batcher.submit(["b", "c"], "x", "y"), batcher.submit(["d"], "x", "y")]
    with pytest.raises(queue.Full):
        batcher.submit(["e"], "x", "y")
    release.set()
    assert [answer.result() for answer in answers] == [["A"], ["B", "C"], ["D"]]
    assert batches == [["a"], ["b", "c", "d"]]


def test_a_long_request_lets_others_in_and_stops_when_it_is_cancelled(model, monkeypatch):
    translator, turns, permits = Translator.load(model), queue.Queue(), threading.Semaphore(0)
    translate = translator.translate

    def held(lines, *direction, beam):
        turns.put(lines)
        permits.acquire()
        return translate(lines, *direction, beam=1)

    monkeypatch.setattr(translator, "translate", held)
    batcher = Batcher(translator, beam=1, max_waiting=9)
    long = batcher.submit([" ".join(LINES * 100)], "qaa", "en")
    assert sum(map(len, turns.get())) < 2 * TURN_CHARACTERS
    short = batcher.submit(LINES[:1], "qaa", "en")
    permits.release(2)
    assert (short.result(60), long.done()) == (translate(LINES[:1], "qaa", "en", beam=1), False)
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
        for sent in (body[:100], body):
            with socket.create_connection(("127.0.0.1", int(address[1]))) as client:
                client.sendall(head.encode() + sent)
                assert post(address[0], q=LINES[0])[0] == post(address[0], q=LINES[1])[0] == 200
        for _ in range(3):  # turns, in which the long request would still take part
            post(address[0], q=LINES[0])
        before = server.popen.cpu_times().user
        time.sleep(1)
        assert server.popen.cpu_times().user - before < 0.1
        assert "Traceback" not in server.stderr
