"""The routes, as LibreTranslate's clients and our own documentation use them."""

import json
import re
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from libretranslatepy import LibreTranslateAPI
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from data_tools.toy_languages import generate
from m2scale.serving import files
from m2scale.serving.detection import detect, sample_of
from m2scale.text.formats import FORMATS
from tests.support.jobs import Process, m2scale
from tests.support.stored import FORMAT_2
from tests.unit.test_decoding import HARD_LINES, LINES

DOUBTFUL = "mani tumu 1234 numi kaku"  # the stored model drops this number
RUSSIAN = "Это собака, которая быстро бежит по пляжу."


@pytest.fixture(scope="module")
def url():
    with m2scale(
        "serve",
        FORMAT_2 / "run/model",
        "--port=0",
        "--api-key=key",
        "--max-request-bytes=20000",
        "--cors=https://app.example",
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


def test_32_libretranslate_clients_get_what_the_translator_gives(url, translator):
    client = LibreTranslateAPI(url, "key")
    assert [language["code"] for language in client.languages()] == ["en", "qaa", "qab"]
    asked = [(line, target) for line in LINES for target in ("en", "qab")]
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda each: client.translate(each[0], "qaa", each[1]), asked))
    assert answers == [translator.translate([line], "qaa", target)[0] for line, target in asked]


def open_stream(url, origin=None):
    return connect(f"{url.replace('http', 'ws')}/stream", origin=origin, proxy=None)


@pytest.mark.needs_kind("simultaneous")
def test_the_websocket_answers_each_word_as_it_comes(url, translator):
    words, answers = LINES[0].split(), []
    with open_stream(url, "https://app.example") as stream:
        stream.send(json.dumps({"source": "qaa", "target": "en", "wait": 2, "api_key": "key"}))
        for message in [*({"q": word} for word in words), {"end": True}]:
            stream.send(json.dumps(message))
            answers.append(json.loads(stream.recv(60)))
    assert [(bool(each["text"]), each["read"]) for each in answers[:2]] == [(False, 1), (True, 2)]
    assert [each["end"] for each in answers] == [False] * len(words) + [True]
    assert ["".join(each["text"] for each in answers)] == translator.translate(LINES[:1], "qaa", "en", wait=2)


@pytest.mark.needs_kind("simultaneous")
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"api_key": ""}, "API key"),
        ({"source": "auto"}, "Name the source"),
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


def test_html_alternatives_and_a_glossary(url, translator):
    line = LINES[0].replace(" ", " <b>", 1) + "</b>"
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


def test_lines_and_lists_keep_their_shape(url, translator):
    expected = translator.translate(HARD_LINES, "qaa", "en")
    status, reply = post(url, q=HARD_LINES)
    found = translator.candidates(HARD_LINES, "qaa", ["en"])["en"]
    assert [bool(warnings) for warnings in reply.pop("warnings")] == [bool(best.warnings) for best, *_ in found]
    assert (status, reply) == (200, {"translatedText": expected})
    status, reply = post(url, q="\n".join(HARD_LINES))
    assert len(reply.pop("warnings")) == sum(len(best.warnings) for best, *_ in found)
    assert (status, reply) == (200, {"translatedText": "\n".join(expected)})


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


def upload(url, name, content, **fields):
    fields = {"source": "qaa", "target": "en", "api_key": "key"} | fields
    return requests.post(f"{url}/translate_file", fields, files={"file": (name, content)})


def test_a_text_whose_source_is_its_target_comes_back_unchanged(url):
    text = " The invoice  is overdue.\r\n"
    assert post(url, q=text, source="en") == (200, {"translatedText": text})
    assert post(url, q=[text], source="EN", alternatives=2)[1] == {"translatedText": [text], "alternatives": [[]]}
    assert requests.get(upload(url, "a.txt", text, source="en").json()["translatedFileUrl"]).text == text
    with open_stream(url) as stream:
        for message in ({"source": "en", "target": "en", "api_key": "key"}, {"q": "The"}, {"q": "invoice"}):
            stream.send(json.dumps(message))
        assert [json.loads(stream.recv(60))["text"] for _ in range(2)] == ["The", " invoice"]


@pytest.mark.parametrize(
    "fields",
    [{"source": "QAA", "target": "EN"}, {"target": "en-GB"}, {"format": ""}, {"format": None}, {"secret": "s"}],
    ids=str,
)
def test_fields_that_libretranslate_takes(url, fields):
    expected = post(url, q=LINES[0])
    assert post(url, q=LINES[0], **fields) == expected
    form = {"q": LINES[0], "source": "qaa", "target": "en", "api_key": "key", "alternatives": "0"} | fields
    assert requests.post(f"{url}/translate", form).json() == expected[1]


def test_the_steps_by_which_dialect_adopts_a_server(url):
    spec = requests.get(f"{url}/spec").json()
    assert spec["info"]["title"] == "LibreTranslate"
    assert all(requests.request(verb, url + path).status_code in (200, 400) for path, (verb,) in spec["paths"].items())
    assert requests.get(f"{url}/frontend/settings").json().items() >= {"keyRequired": True, "charLimit": 20000}.items()
    replies = [requests.post(f"{url}/detect", {"q": "hello", "api_key": key}).json() for key in ("", "wrong", "key")]
    assert replies[0] == {"error": "Please contact the server operator to obtain an API key"}
    assert replies[1] == {"error": "Invalid API key"}
    assert "confidence" in replies[2][0]
    assert "is not supported" in post(url, q="a", target="fi")[1]["error"]


def test_a_list_has_one_ranking_at_detect_and_a_language_for_each_text_at_translate(url):
    texts = generate(3, seed=3)
    ranking = requests.post(f"{url}/detect", json={"q": texts["qab"], "api_key": "key"}).json()
    assert ranking[0]["language"] == "qab"
    mixed = [texts["qaa"][0], texts["qaa"][1], "7", texts["qab"][0], texts["en"][0]]
    reply = post(url, q=mixed, source="auto")[1]
    found = [each["language"] for each in reply["detectedLanguage"]]
    assert [*found[:2], *found[3:]] == ["qaa", "qaa", "qab", "en"]
    assert reply["translatedText"] == [
        post(url, q=q, source=code)[1]["translatedText"] for q, code in zip(mixed, found, strict=True)
    ]
    assert post(url, q=[*texts["qab"], "7"], source="auto")[1]["detectedLanguage"][3]["language"] == "qab"


def test_text_in_a_language_that_the_model_lacks_is_not_translated(url):

    status, reply = post(url, q=RUSSIAN, source="auto")
    assert (status, "looks like Russian" in reply["error"]) == (400, True)
    assert "looks like Russian" in upload(url, "a.txt", RUSSIAN.encode(), source="auto").json()["error"]
    reply = post(url, q=[LINES[0], RUSSIAN], source="auto")[1]
    assert (reply["translatedText"][1], list(map(len, reply["warnings"]))) == (RUSSIAN, [0, 1])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ein Hund rennt am Strand.", "de"),
        ("A DOG RUNS ON THE BEACH.", "en"),
        ('<a href="https://example.org/the/news">Ein Hund rennt</a> {the_count}', "de"),
        (RUSSIAN, "not ru"),
        ("Koira juoksee rannalla ja leikkii pallolla.", "not fi"),
    ],
)
def test_real_languages_are_told_from_those_that_the_model_lacks(text, expected):
    found = detect(sample_of([text]), ["cs", "de", "en", "fr"], count_tokens=None)
    assert (f"not {found.unsupported}" if found.unsupported else found.language) == expected


def test_what_could_not_be_confirmed_is_reported_line_by_line(url, translator):
    lines = [LINES[0], "", DOUBTFUL, LINES[1]]
    (best,) = translator.candidates([DOUBTFUL], "qaa", ["en"])["en"][0]
    expected = [{"line": 3, "source": DOUBTFUL, "message": message} for message in best.warnings]
    assert "1234" in expected[0]["message"]
    assert post(url, q="\n".join(lines))[1]["warnings"] == expected
    assert upload(url, "a.txt", "\r\n".join(lines)).json()["warnings"] == expected
    assert post(url, q=lines)[1]["warnings"] == [[], [], [each | {"line": 1} for each in expected], []]
    long = post(url, q=". ".join(map(str.capitalize, [*LINES * 3, DOUBTFUL])))[1]["warnings"]
    assert [(each["line"], len(each["source"]), "1234" in each["message"]) for each in long] == [(1, 121, True)]


def test_every_file_format_is_offered_and_a_files_error_names_no_command_line_option(url):
    offered = requests.get(f"{url}/frontend/settings").json()["supportedFilesFormat"]
    assert set(offered) == {f".{extension}" for extension in FORMATS} >= {".vtt", ".md"}
    for name, content, cause in [
        ("a.txt", "Grüße".encode("cp1252"), "a.txt is not UTF-8 text. Save it as UTF-8, and try again."),
        ("a.txt.gz", b"\x1f\x8b", "a.txt.gz cannot be translated"),
        ("a.json", b"{}", "a.json cannot be translated. A file's name must end with one of: .txt"),
        ("a.txt", "Grüße".encode("utf-16"), "a.txt is not UTF-8 text."),
        ("a.po", b'msgid ""\nmsgstr "Language: de\\n"\n', "a.po is for translations into de"),
        ("a.wav", b"RIFF", "no speech pack"),
    ]:
        assert cause in upload(url, name, content).json()["error"]
    reply = upload(url, "a.txt", b"a" * ((5 << 20) + 1))
    assert (reply.status_code, "up to 5 MB" in reply.json()["error"]) == (413, True)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.TXT", "\ufeff{}\r\n"),
        ("a.md", "# {}\n\n```\ncode\n```\n"),
        ("a.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\n{}\n"),
        ("a.html", '<meta charset="iso-8859-1"><!-- ü --><p>{}</p>'),
    ],
)
def test_a_file_comes_back_with_only_its_text_changed(url, translator, name, template):
    link = upload(url, name, template.format(LINES[0]).encode()).json()["translatedFileUrl"]
    assert requests.get(link).content.decode() == template.format(*translator.translate(LINES[:1], "qaa", "en"))


@pytest.mark.needs_kind("speech", "ctc", "cache", "latent")
def test_a_source_only_language_is_offered_no_decoder_that_needs_context(serve, with_packs):
    url = serve(with_packs).url
    for_text, for_speech = (
        requests.get(f"{url}/frontend/choices", {"source": source, "target": "qab"}).json()
        for source in ("en", "en-speech")
    )
    assert {"ctc", "cache", "latent"} & set(for_speech["decoder"]) == {"ctc"}
    assert {"ctc", "cache", "latent"} <= set(for_text["decoder"])
    assert (for_speech["domain"], for_speech["wait"]) == ([], [])


def test_the_server_works_without_the_speech_and_simultaneous_packages():
    script = """
import sys, m2scale.pack_kind as kinds
kinds.FAMILIES = tuple(set(kinds.FAMILIES) - {"speech", "simultaneous"})
sys.modules.update(dict.fromkeys(["m2scale.packs.speech", "m2scale.packs.simultaneous"]))
from m2scale.cli import main
main()
"""
    with Process(sys.executable, "-c", script, "serve", FORMAT_2 / "run/model", "--port=0") as server:
        url = server.wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.stderr))[0]
        assert (post(url, q=LINES[0])[0], upload(url, "a.txt", LINES[0]).status_code) == (200, 200)
        assert requests.get(f"{url}/frontend/choices?source=qaa&target=en").json()["wait"] == []
        with open_stream(url) as stream:
            stream.send(json.dumps({"source": "qaa", "target": "en"}))
            assert "No kind of pack" in json.loads(stream.recv(60))["error"]


def test_only_the_newest_downloads_are_kept(serve, translator, monkeypatch):
    monkeypatch.setattr(files, "KEPT_FILES", 2)
    url = serve(translator).url
    links = [upload(url, "a.txt", LINES[0]).json()["translatedFileUrl"] for _ in range(3)]
    assert [requests.get(link).status_code for link in links] == [404, 200, 200]


def test_a_failure_of_the_server_is_counted_and_keeps_its_details_private(serve, translator, monkeypatch):
    monkeypatch.setattr(files, "read_document", lambda *_: 1 / 0)
    url = serve(translator).url
    assert upload(url, "a.txt", LINES[0]).json() == {"error": "The server failed. Its log says why."}
    assert 'route="/translate_file",status="500"} 1.0' in requests.get(f"{url}/metrics").text
