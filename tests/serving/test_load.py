"""No request may cost more than its size warrants, or hold up another client. benchmarks/serving.py has the times."""

import json
import queue
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from data_tools.toy_languages import generate
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.direction import Direction
from m2scale.serving import files
from m2scale.serving.batcher import TURN_TOKENS, Batcher, split_into_turns
from m2scale.serving.service import MAX_LINES, Service
from m2scale.text.glossary import Glossary
from tests.support.jobs import m2scale, wait_until
from tests.support.media import audio_bytes
from tests.support.stored import FORMAT_2

LINES = generate(100, seed=99)["en"]
DIRECTION = {"source": "en", "target": "qab"}


def translate(server, q, **fields):
    return requests.post(f"{server.url}/translate", json=DIRECTION | fields | {"q": q}, timeout=60)


def upload(server, name, content, **fields):
    return requests.post(
        f"{server.url}/translate_file", DIRECTION | fields, files={"file": (name, content)}, timeout=60
    )


class HeldModel:
    """Writes texts in capitals, a batch for each permit."""

    def __init__(self):
        self.batches, self.permits = queue.Queue(), threading.Semaphore(0)

    def __call__(self, texts, key):
        self.batches.put(texts)
        self.permits.acquire()
        if "bad" in texts:
            raise ValueError("bad")
        return [text.upper() for text in texts]

    def next_batch(self):
        self.permits.release()
        return self.batches.get(timeout=60)


def busy_batcher(max_waiting=9):
    batcher = Batcher(model := HeldModel(), max_waiting)
    batcher.submit([["first"]], "key")
    assert model.batches.get(timeout=60) == ["first"]
    return batcher, model


def test_waiting_requests_with_one_key_form_one_batch_and_the_queue_is_bounded():
    batcher, model = busy_batcher(max_waiting=3)
    results = [batcher.submit([texts], key) for texts, key in [(["a", "b"], "x"), (["c"], "y"), (["d"], "x")]]
    with pytest.raises(queue.Full):
        batcher.submit([["e"]], "x")
    assert [model.next_batch(), model.next_batch()] == [["a", "b", "d"], ["c"]]
    model.permits.release()
    assert [result.result(60) for result in results] == [["A", "B"], ["C"], ["D"]]


def test_a_short_request_waits_for_one_turn_of_many_long_ones_and_a_cancelled_one_stops():
    batcher, model = busy_batcher()
    first, second = (batcher.submit([[f"{key}{turn}"] for turn in range(9)], key) for key in "ab")
    assert model.next_batch() == ["a0"]
    short = batcher.submit([["short"]], "a")
    assert [model.next_batch(), model.next_batch(), model.next_batch()] == [["short"], ["b0"], ["a1"]]
    assert (short.result(60), first.cancel()) == (["SHORT"], True)
    assert [model.next_batch() for _ in range(8)] == [[f"b{turn}"] for turn in range(1, 9)]
    model.permits.release()
    assert second.result(60) == [f"B{turn}" for turn in range(9)]


def test_one_clients_error_does_not_fail_its_batch():
    batcher, model = busy_batcher()
    bad, good = batcher.submit([["bad"]], "key"), batcher.submit([["good"]], "key")
    model.permits.release(4)
    assert (str(bad.exception(60)), good.result(60)) == ("bad", ["GOOD"])


@given(st.lists(st.integers(0, 2 * TURN_TOKENS).map("a".__mul__)), st.floats(1, 3))
def test_turns_keep_the_texts_in_order_and_only_a_single_text_overfills_one(texts, weight):
    turns = split_into_turns([(text, len(text)) for text in texts], weight)
    assert [text for turn in turns for text in turn] == texts
    assert all(len(turn) == 1 or weight * sum(map(len, turn)) <= TURN_TOKENS for turn in turns)


def test_a_line_that_takes_several_turns_is_translated_as_a_whole_one_is(serve, translator):
    line = ". ".join(map(str.capitalize, LINES))
    assert translator.router.count_tokens(line, "en") > TURN_TOKENS
    assert [translate(serve(translator), line).json()["translatedText"]] == translator.translate([line], "en", "qab")


@pytest.mark.parametrize("span", ["1," * 5000 + "1", "3fa9" * 2500], ids=["a list of numbers", "a hex key"])
def test_a_long_span_is_kept_and_never_reaches_the_model(serve, translator, monkeypatch, span):
    lengths, search = [], LoadedModel.search
    monkeypatch.setattr(LoadedModel, "search", lambda *given: (lengths.extend(map(len, given[1])), search(*given))[1])
    assert span in translate(serve(translator), f"dog sees {span} fox").json()["translatedText"]
    assert max(lengths) <= 2 * ModelFolder(str(FORMAT_2 / "run/model")).index.max_tokens


@pytest.mark.parametrize(
    "text",
    [". ".join(map(str.capitalize, LINES * 2)), " ".join(chr(0x4E00 + number) for number in range(400))],
    ids=["sentences", "few characters but many tokens"],
)
def test_a_long_text_inside_one_element_is_translated_in_turns(serve, translator, monkeypatch, text):
    def counted(service, texts, decoding):
        sizes.append(translator.router.count_tokens(" ".join(texts), "en"))
        return translate_batch(service, texts, decoding)

    sizes, translate_batch = [], Service._translate_batch
    monkeypatch.setattr(Service, "_translate_batch", counted)
    written = translate(serve(translator), f"<p><span>{text}</span></p>", format="html").json()["translatedText"]
    assert re.fullmatch("<p><span>[^<>]{100,}</span></p>", written)
    assert max(sizes) <= TURN_TOKENS < sum(sizes) / 2


@pytest.mark.parametrize("content", ["1" * 100_000, " " * 100_000 + "x"], ids=["digits", "spaces"])
def test_a_file_that_is_no_subtitles_is_refused(serve, translator, content):
    """At this size, a parser that backtracks would run for far longer than the client waits."""
    assert "cannot be read as srt" in upload(serve(translator), "a.srt", content).json()["error"]


@pytest.mark.needs_kind("speech")
def test_a_recording_that_is_far_longer_than_its_size_is_refused(serve, with_packs):
    silence = audio_bytes(np.zeros(8000 * 300, np.int16), 8000, "FLAC")
    assert len(silence) < 10_000
    assert "too long for its size" in upload(serve(with_packs), "a.flac", silence, source="en-speech").json()["error"]


def test_a_file_of_too_many_lines_is_refused(serve, translator):
    reply = upload(serve(translator), "a.txt", "a\n" * (MAX_LINES + 1))
    assert (reply.status_code, "200,000 lines" in reply.json()["error"]) == (413, True)


def test_the_servers_glossaries_are_never_built_again(serve, translator, monkeypatch):
    terms = {f"term {number}": "x" for number in range(100)}
    glossaries = {
        Direction("en", code): Glossary(terms | {"dog": code.upper(), "fox": "Fux"}) for code in ("qaa", "qab")
    }
    server, sizes, build = serve(translator, glossaries=glossaries), [], Glossary.__init__
    monkeypatch.setattr(Glossary, "__init__", lambda *given: (sizes.append(len(given[1])), build(*given))[1])
    for code in ("qaa", "qab", "qaa"):
        assert code.upper() in translate(server, "dog sees fox", target=code).json()["translatedText"]
    text = translate(server, "dog sees fox", glossary={"dog": "Acme"}).json()["translatedText"]
    assert ("Acme" in text, "Fux" in text, "QAB" in text) == (True, True, False)
    assert sizes == [1]


def test_others_are_served_while_a_large_file_is_read(serve, translator, monkeypatch):
    def held(*arguments, **options):
        reading.set()
        release.wait(60)
        return read(*arguments, **options)

    reading, release, read, server = threading.Event(), threading.Event(), files.read_document, serve(translator)
    monkeypatch.setattr(files, "read_document", held)
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(upload, server, "a.txt", " " * 100_000)
        reading.wait(60)
        assert (translate(server, LINES[0]).ok, requests.get(f"{server.url}/health").ok, large.done()) == (
            True,
            True,
            False,
        )
        release.set()
        assert large.result().ok


def test_work_stops_when_its_client_has_gone_and_nothing_is_logged():
    body = json.dumps(DIRECTION | {"q": generate(30_000, seed=3)["en"]}).encode()
    head = (
        f"POST /translate HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with m2scale("serve", FORMAT_2 / "run/model", "--port=0", "--max-request-bytes=9000000") as server:
        server.url, port = server.wait_for(lambda: re.search(r"(http://127\.0\.0\.1:(\d+))", server.stderr)).groups()

        def characters_taken():
            metrics = requests.get(f"{server.url}/metrics").text
            return sum(map(float, re.findall(r"(?m)^m2scale_characters_total.* (\S+)$", metrics)))

        for stage in ("sending", "reading", "translating"):
            earlier = characters_taken()
            with socket.create_connection(("127.0.0.1", int(port))) as client:
                client.sendall(head.encode() + (body[:100] if stage == "sending" else body))
                assert translate(server, LINES[0]).ok
                assert translate(server, LINES[1]).ok
                if stage == "translating":
                    wait_until(lambda earlier=earlier: characters_taken() > earlier + 100_000)
            for _ in range(3):  # turns, in which the long request would still take part
                translate(server, LINES[0])
            before = server.popen.cpu_times().user
            time.sleep(1)
            assert server.popen.cpu_times().user - before < 0.1, stage
        assert "Traceback" not in server.stderr
