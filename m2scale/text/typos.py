"""Slips of the finger, for training and for measuring what they cost."""

import numpy as np

SHORTEST_WORD = 4  # a slip in a shorter one mostly makes another word


def misspelt(word: str, letters: str, draws: np.ndarray) -> str:
    """With one letter dropped, added, replaced or swapped. A new one is among `letters`; `draws` are 3 in [0, 1)."""
    kind, place, new = int(4 * draws[0]), int((len(word) - 1) * draws[1]) + 1, letters[int(len(letters) * draws[2])]
    if kind == 3:
        place = max(place, 2)
        return word[: place - 1] + word[place] + word[place - 1] + word[place + 1 :]
    return word[:place] + ("", new + word[place], new)[kind] + word[place + 1 :]
