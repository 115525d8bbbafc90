"""The model and its update in plain PyTorch: padded batches, torch.nn's own layers, one process."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from m2scale.data.vocabulary import END, PAD, START
from m2scale.inference.loaded import load_module
from m2scale.model.keys import BRIDGE, all_modules
from m2scale.model.network import Network
from m2scale.training.initialization import initial_module
from m2scale.training.loader import BatchLoader
from m2scale.training.rates import learning_rate


def network_of(folder):
    """With its plain weights, which a loaded model repacks."""
    model_config = folder.model_config
    return Network(model_config, {key: load_module(folder, key) for key in all_modules(folder.languages, model_config)})


def rows_of(sentences):
    return [row.tolist() for row in np.split(sentences.tokens, np.cumsum(sentences.lengths)[:-1])]


def _padded(rows):
    return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], padding_value=PAD)  # [length, batch]


def _embed(network, language, tokens):
    embedding = network.module("embedding", language)
    table = embedding.weight
    if embedding.tags is not None:
        table = table.index_add(
            0, torch.tensor([START, END]), embedding.tags[[embedding.languages.index(language)] * 2]
        )
    width = embedding.weight.shape[1]
    angles = torch.tensor([[p / 10000 ** (2 * i / width) for i in range(width // 2)] for p in range(len(tokens))])
    return table[tokens] * math.sqrt(width) + torch.cat([angles.sin(), angles.cos()], 1)[:, None]


def normalised_and_rotated(heads, qk_norm, rotary):
    """heads is [positions, ..., head width]. Each position's rotation is written out as a matrix."""
    width = heads.shape[-1]
    if qk_norm:
        heads = 1.3 * F.rms_norm(heads, [width], eps=1e-5)
    if not rotary:
        return heads

    def matrix(position):
        angles = [position / 1000 ** (pair / width) for pair in range(0, width, 2)]
        blocks = ([[math.cos(a), -math.sin(a)], [math.sin(a), math.cos(a)]] for a in angles)
        return torch.block_diag(*map(torch.tensor, blocks))

    return torch.stack([row @ matrix(position).T for position, row in enumerate(heads)])


def _self_attention(config, block, x, padding=None, causal=False):
    if not (config.rotary or config.qk_norm):
        return _attention(block, x, x, padding, causal)
    projected = F.linear(x, block.query_key_value.weight, block.query_key_value.bias)
    q, k, v = projected.unflatten(2, (3, block.heads, -1)).unbind(2)
    q, k = (normalised_and_rotated(each, config.qk_norm, config.rotary) for each in (q, k))
    visible = None if padding is None else ~padding[:, None, None]
    mixed = F.scaled_dot_product_attention(*(each.permute(1, 2, 0, 3) for each in (q, k, v)), visible, 0.0, causal)
    return block.norm(x + F.linear(mixed.permute(2, 0, 1, 3).flatten(2), block.output.weight, block.output.bias))


def _attention(block, x, memory, padding=None, causal=False):
    parts = [block.query_key_value] if hasattr(block, "query_key_value") else [block.query, block.key_value]
    weight, bias = torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])
    future = torch.ones(len(x), len(x), dtype=torch.bool).triu(1) if causal else None
    mixed, _ = F.multi_head_attention_forward(
        *(x, memory, memory, x.shape[2], block.heads, weight, bias, None, None, False, 0.0),
        *(block.output.weight, block.output.bias),
        key_padding_mask=padding,
        attn_mask=future,
    )
    return block.norm(x + mixed)


def _feed_forward(block, x):
    hidden = F.linear(x, block.expand.weight, block.expand.bias).relu()
    return block.norm(x + F.linear(hidden, block.output.weight, block.output.bias))


def _adapted(module, x):
    adapter = module.adapter
    return x + adapter.up(adapter.down(x).relu()) if hasattr(adapter, "up") else x


def memory_of(network, source, rows):
    """[positions, batch, width], and which positions are padding."""
    tokens, encoder = _padded([[*row, END] for row in rows]), network.module("encoder", source)
    memory, padding = _embed(network, source, tokens), (tokens == PAD).T
    bridge = network.modules.get(BRIDGE)
    shared_layers = bridge.layers if network.model_config.bridge.kind == "sel" else []
    for layer in [*encoder.layers, *shared_layers]:
        memory = _feed_forward(
            layer.feed_forward, _self_attention(network.model_config, layer.self_attention, memory, padding)
        )
    if hasattr(bridge, "offset"):
        x = memory + bridge.offset
        for layer in bridge.layers:
            x = _feed_forward(layer.feed_forward, _attention(layer.cross_attention, x, memory, padding))
        memory = x
    if hasattr(bridge, "queries"):
        x = bridge.queries[:, None].expand(-1, len(rows), -1)
        for layer in bridge.layers:
            x = _feed_forward(layer.feed_forward, _attention(layer.cross_attention, x, memory, padding))
        memory, padding = x, None
    return _adapted(encoder, memory), padding


def logits(network, source, target, source_rows, target_rows):
    """[length + 1, batch, vocabulary]"""
    (memory, padding), decoder = memory_of(network, source, source_rows), network.module("decoder", target)
    x, memory = _embed(network, target, _padded([[START, *row] for row in target_rows])), _adapted(decoder, memory)
    for layer in decoder.layers:
        x = _self_attention(network.model_config, layer.self_attention, x, causal=True)
        x = _feed_forward(layer.feed_forward, _attention(layer.cross_attention, x, memory, padding))
    return x @ network.target_embeddings(target).projection.T


def summed_loss(network, batch, smoothing):
    targets = rows_of(batch.target)
    scores = logits(network, batch.task.source, batch.task.target, rows_of(batch.source), targets)
    labels = _padded([[*row, END] for row in targets])
    options = {"ignore_index": PAD, "label_smoothing": smoothing, "reduction": "sum"}
    return F.cross_entropy(scores.flatten(0, 1), labels.flatten(), **options)


def _place_similarity(ours, theirs):
    ours, theirs = (torch.stack(side).flatten(1) for side in (ours, theirs))
    return F.cosine_similarity((ours - ours.mean(0))[:, None], (theirs - theirs.mean(0))[None], dim=2) / 0.2


def _token_similarity(ours, theirs):
    def between(first, second):
        cosines = F.normalize(first - centre, dim=1) @ F.normalize(second - centre, dim=1).T
        return (cosines.amax(0).mean() + cosines.amax(1).mean()) / 2

    centre = torch.cat(theirs).mean(0)
    return torch.stack([torch.stack([between(first, second) for second in theirs]) for first in ours]) / 0.15


def alignment_loss(network, batch, hub):
    def sentences(code, text):
        memory, padding = memory_of(network, code, rows_of(text))
        return [memory[:, row] if padding is None else memory[~padding[row], row] for row in range(len(text))]

    sides = {batch.task.source: batch.source, batch.task.target: batch.target}
    guide, follower = [row.detach() for row in sentences(hub, sides.pop(hub))], sentences(*sides.popitem())
    similarity, total = _place_similarity if network.model_config.bridge.fixed_length else _token_similarity, 0
    for first in range(0, len(guide), 16):
        scores = similarity(follower[first : first + 16], guide[first : first + 16])
        own = torch.arange(len(scores))
        both_ways = F.cross_entropy(scores, own, reduction="none") + F.cross_entropy(scores.T, own, reduction="none")
        total += (both_ways / 2 * torch.tensor(batch.target.lengths[first : first + 16] + 1)).sum()
    return total


def consistency_loss(network, batch):
    targets, target = rows_of(batch.target), batch.task.target
    translating = logits(network, batch.task.source, target, rows_of(batch.source), targets).log_softmax(2)
    copying = logits(network, target, target, targets, targets).log_softmax(2)
    real = _padded([[*row, END] for row in targets]) != PAD
    return F.kl_div(copying[real], translating[real], log_target=True, reduction="sum")


def initial_network(plan):
    return Network(plan.config.model, {key: initial_module(key, plan.config, plan.manifest) for key in plan.parameters})


def newton_schulz(matrix):
    x = matrix.double() / matrix.norm()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x - 4.775 * gram @ x + 2.0315 * gram @ gram @ x
    return x.float()


class PlainOptimizer:
    """One module's update, a tensor at a time."""

    def __init__(self, module, train):
        named = dict(module.named_parameters())
        names = [name for name in named if train.optimizer == "muon" and "layers" in name and named[name].ndim == 2]
        self.momenta = {named.pop(name): 0 for name in names}
        self.adam = torch.optim.AdamW(named.values(), 0.0, train.adam_betas, train.adam_epsilon, train.weight_decay)
        self.module, self.train = module, train

    @torch.no_grad()
    def step(self, rate):
        nn.utils.clip_grad_norm_(self.module.parameters(), self.train.clip_norm)
        for matrix in self.momenta:
            self.momenta[matrix] = 0.9 * self.momenta[matrix] + matrix.grad
            step = 0.2 * max(matrix.shape) ** 0.5 * newton_schulz(matrix.grad + 0.9 * self.momenta[matrix])
            matrix -= rate * (step + self.train.muon_decay * matrix)
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        self.module.zero_grad()


def trained_weights(plan):
    train, network = plan.config.train, initial_network(plan)
    optimizers = {key: PlainOptimizer(network.modules[key], train) for key in plan.trained}
    feed = BatchLoader(plan, range(len(plan.schedule.slots)))
    for step in range(train.steps):
        batches = feed.batches(step).values()
        total = sum(summed_loss(network, batch, train.label_smoothing) for batch in batches)
        aligned = [batch for batch in batches if batch.task.kind == "translation"]
        if not network.model_config.bridge.fixed_length:
            aligned = [batch for batch in aligned if batch.task.target == "en"]
        total += plan.config.loss.alignment * sum(alignment_loss(network, batch, "en") for batch in aligned)
        (total / sum(batch.target_tokens for batch in batches)).backward()
        for key in {key for batch in batches for key in batch.task.trained}:
            optimizers[key].step(
                learning_rate(step + 1, train) * (train.embedding_rate if key.kind == "embedding" else 1)
            )
    return {str(key): module.state_dict() for key, module in network.modules.items()}
