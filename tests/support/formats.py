"""Stand-ins for a model, for tests of file formats."""

import re

from m2scale.text.formats import read_document

_KEPT = re.compile(r"(%\w|\{\w*\}|\x1b\[\d*m)")


def shout(line):
    """A translation whose right result a test can spell out: the line in capitals, but for its placeholders."""
    return "".join(part if number % 2 else part.upper() for number, part in enumerate(_KEPT.split(line)))


def lines_in(text, file_format):
    """What a model is given, with the numbered tags made readable."""
    return [line.replace("\ufdd0", "") for line in read_document(text.encode(), file_format, "file").lines]


def translated(text, file_format, translate=shout, target="de"):
    """`translate` is a function of a line, or a list of translations whose tags are spelt as `lines_in` shows them."""
    content = text if isinstance(text, bytes) else text.encode()
    document = read_document(content, file_format, "file", target=target)
    if isinstance(translate, list):
        translations = [re.sub(r"<(/?)(\d+/?)>", "<\\1\ufdd0\\2>", line) for line in translate]
    else:
        translations = list(map(translate, document.lines))
    written = document.write(translations, target)
    return written if isinstance(text, bytes) else written.decode()
