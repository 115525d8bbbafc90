"""Readers of the sentences around one, in its document."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.surroundings import SOURCE, TARGET, neighbour
from m2scale.data.vocabulary import START
from m2scale.kernels.layout import Layout, to_device
from m2scale.model.decoders.cache import attended_and_final
from m2scale.model.decoders.pack import best_of, draft_limits, sampled
from m2scale.model.layers import EncoderLayer
from m2scale.model.packed import Memory, Packed
from m2scale.model.readers.reader import Accompanied, Around, GatedAttention
from m2scale.search.beam import Search

CACHE_SLOTS = 64


class _Neighbours(nn.Module):
    """Each neighbour is bridged by itself, and gets a vector that says which it is."""

    def __init__(self, shape: schema.Model, count: int) -> None:
        super().__init__()
        assert shape.pack is not None
        self.offsets, self.marks = shape.pack.neighbours, nn.Parameter(torch.randn(count, shape.width) / 2)

    def texts(self, around: Around, role: str) -> list[Sentences]:
        return [around.side(neighbour(role, offset)) for offset in self.offsets]

    def marked(self, memories: Sequence[Memory]) -> list[Packed]:
        return [Packed(each.states + mark, each.layout) for each, mark in zip(memories, self.marks, strict=True)]


class Concatenation(_Neighbours):
    """The memory is followed by those of the earlier sentences and of their translations."""

    def __init__(self, shape: schema.Model) -> None:
        assert shape.pack is not None
        super().__init__(shape, 2 * shape.pack.context)

    def forward(self, memory: Memory, around: Around) -> Memory:
        sides = (around.source, SOURCE), (around.target, TARGET)
        earlier = [each for code, role in sides for each in around.memories(code, self.texts(around, role))]
        return Packed.beside([memory, *self.marked(earlier)])


class TwoPass(_Neighbours):
    """The memory is followed by those of the ordinary decoder's drafts: of the sentence, and of its neighbours.

    In training they are sampled, since greedy drafts of the training text are better than any that will be met.
    """

    def __init__(self, shape: schema.Model) -> None:
        assert shape.pack is not None
        super().__init__(shape, shape.pack.context + 2)

    def forward(self, memory: Memory, around: Around) -> Memory:
        sources, count = Sentences.join([around.text, *self.texts(around, SOURCE)]), len(around.text)
        drafts = self._drafts(sources, around).emptied(sources.lengths == 0)
        parts = [drafts[first : first + count] for first in range(0, len(drafts), count)]
        return Packed.beside([memory, *self.marked(around.memories(around.target, parts))])

    @torch.no_grad()
    def _drafts(self, sources: Sentences, around: Around) -> Sentences:
        (memory,), network = around.memories(around.source, [sources]), around.ordinary
        decoder, voice = network.module("decoder", around.target), network.voice(around.target)
        limits = np.where(sources.lengths, draft_limits(memory), 1)
        if around.seeds is None:
            return best_of(decoder.write(memory, limits, Search(beam=1), voice))
        seeds = (around.seeds + 10_000 * np.arange(len(self.marks))[:, None]).ravel()
        return sampled(decoder, memory, limits, voice, seeds)


class Cascaded(_Neighbours):
    """One more layer encodes the earlier sentences. The memory attends to that, and so will the decoder."""

    def __init__(self, shape: schema.Model) -> None:
        assert shape.pack is not None
        super().__init__(shape, shape.pack.context)
        self.layers = nn.ModuleList([EncoderLayer(shape), GatedAttention(shape)])

    def forward(self, memory: Memory, around: Around) -> Memory:
        encode, attend = self.layers
        earlier = Packed.beside(self.marked(around.memories(around.source, self.texts(around, SOURCE))))
        context = Packed(encode(earlier.states, earlier.layout), earlier.layout)
        key_value = attend.get_submodule("attention.key_value")(context.states)
        return Accompanied(attend(memory.states, memory.layout, key_value, context.layout), memory.layout, context)


class Cache(nn.Module):
    """A slot for each of the newest tokens of the earlier translations: its key, its state and its output vector.

    It is filled afresh for each sentence, so no state outlives a batch. One more slot is for finding nothing.
    """

    def __init__(self, shape: schema.Model) -> None:
        super().__init__()
        assert shape.pack is not None
        self.offsets, self.nothing = shape.pack.neighbours, nn.Parameter(torch.zeros(1, 3 * shape.width))

    def forward(self, memory: Memory, around: Around) -> Memory:
        count = len(around.text)
        nothing = Packed(self.nothing.expand(count, -1), Layout.of(np.ones(count)))
        return Accompanied(memory.states, memory.layout, Packed.beside([nothing, self._slots(around)]))

    @torch.no_grad()
    def _slots(self, around: Around) -> Packed:
        sources, written = (
            Sentences.join([around.side(neighbour(role, offset)) for offset in self.offsets])
            for role in (SOURCE, TARGET)
        )
        (memory,), network = around.memories(around.source, [sources]), around.ordinary
        decoder, voice = network.module("decoder", around.target), network.voice(around.target)
        given = voice.embedded(written.preceded_by(START))
        seen = [given.layout] * len(decoder.layers)
        keys, states = attended_and_final(decoder, given, seen, decoder.read(memory), memory.layout)
        slots, sizes = slots_of(written.owners() % len(around.text), written.tokens, len(around.text))
        kept = np.flatnonzero(slots >= 0)
        rows, tokens, places, shares = (
            to_device(each, keys.device)
            for each in (kept + written.owners()[kept], written.tokens[kept], slots[kept], np.bincount(slots[kept]))
        )
        entries = torch.cat([keys[rows], states[rows], voice.projection[tokens]], 1).float()
        sums = entries.new_zeros(len(shares), entries.shape[1]).index_add_(0, places, entries)
        return Packed((sums / shares[:, None]).to(keys.dtype), Layout.of(sizes))


def slots_of(owners: np.ndarray, tokens: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For tokens from oldest to newest: the slot of each, or -1 if it has been evicted; and each owner's slots."""
    ranks: list[dict[int, int]] = [{} for _ in range(count)]
    pairs = list(zip(owners.tolist(), tokens.tolist(), strict=True))
    for owner, token in reversed(pairs):
        if len(ranks[owner]) < CACHE_SLOTS:
            ranks[owner].setdefault(token, len(ranks[owner]))
    sizes = np.array(list(map(len, ranks)))
    starts = sizes.cumsum() - sizes
    slots = [starts[owner] + ranks[owner][token] if token in ranks[owner] else -1 for owner, token in pairs]
    return np.array(slots, np.int64), sizes
