"""Long recordings."""

import tracemalloc

import numpy as np
import pytest

from m2scale.media.files import Attached
from m2scale.media.recordings import utterances_of
from tests.support.media import audio_bytes
from tests.unit.test_audio_decoding import tone


def test_a_long_recording_is_not_held_in_memory():
    content = audio_bytes(np.tile(np.concatenate([tone(4, 1000, 100), np.zeros(1000)]), 120), 1000, "FLAC")
    utterances_of(Attached("imports the decoder", audio_bytes(tone(1))), 500)
    tracemalloc.start()
    found = utterances_of(Attached("ten minutes", content), 500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(found), round(found[-1].start.total_seconds())) == (120, 595)
    assert found[-1].samples.std() == pytest.approx(0.34, abs=0.02)
    assert peak < 600 * 16000 * 4 / 2  # half of what the samples take
