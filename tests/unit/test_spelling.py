from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from m2scale.text.spelling import _neighbours

words = st.text("abc", min_size=1, max_size=5)


def is_one_slip(typed, meant):
    def without_one(word):
        return [word[:n] + word[n + 1 :] for n in range(len(word))]

    swapped = [typed[:n] + typed[n + 1] + typed[n] + typed[n + 2 :] for n in range(len(typed) - 1)]
    is_replaced = len(typed) == len(meant) and sum(map(str.__ne__, typed, meant)) == 1
    return is_replaced or meant in swapped + without_one(typed) or typed in without_one(meant)


@settings(max_examples=200)
@given(typed=words, known=st.sets(words, min_size=3, max_size=30))
def test_every_known_word_that_is_one_slip_away_is_considered(typed, known):
    known -= {typed}
    vocabulary = SimpleNamespace(alphabet="abc", sorted_words=(sorted(known), sorted(word[::-1] for word in known)))
    assert known & set(_neighbours(typed, vocabulary)) == {word for word in known if is_one_slip(typed, word)}
