import pytest

from m2scale import Translator
from tests.support.server import Server
from tests.support.stored import FORMAT_2, copy_of_format_2


@pytest.fixture(scope="module")
def translator():
    """A stored model of en, qaa and qab, with no packs."""
    return Translator.load(FORMAT_2 / "run/model", "cpu")


@pytest.fixture(scope="module")
def with_packs(tmp_path_factory):
    """The same languages, with a pack of every kind. Most of its decoders write only qab."""
    return Translator.load(copy_of_format_2(tmp_path_factory.mktemp("stored")) / "packs", "cpu")


@pytest.fixture
def serve():
    """Starts a server for a translator, with any settings."""
    servers = []

    def start(translator, **settings):
        servers.append(Server(translator, **settings).start())
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
