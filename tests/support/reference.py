"""The model and its update in plain PyTorch: padded batches, torch.nn's own layers, one process."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from m2scale.data.vocabulary import END, PAD, START
from m2scale.model.keys import BRIDGE
from m2scale.model.network import Network
from m2scale.model.specs import build_module
from m2scale.training.feed import Feed
from m2scale.training.rates import learning_rate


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
    shared_layers = [] if bridge is None or hasattr(bridge, "queries") else bridge.layers
    for layer in [*encoder.layers, *shared_layers]:
        memory = _feed_forward(layer.feed_forward, _attention(layer.self_attention, memory, memory, padding))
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
        x = _attention(layer.self_attention, x, x, causal=True)
        x = _feed_forward(layer.feed_forward, _attention(layer.cross_attention, x, memory, padding))
    return x @ network.voice(target).projection.T


def summed_loss(network, batch, smoothing):
    targets = rows_of(batch.target)
    scores = logits(network, batch.task.source, batch.task.target, rows_of(batch.source), targets)
    labels = _padded([[*row, END] for row in targets])
    options = {"ignore_index": PAD, "label_smoothing": smoothing, "reduction": "sum"}
    return F.cross_entropy(scores.flatten(0, 1), labels.flatten(), **options)


def alignment_loss(network, batch, hub):
    sides = {batch.task.source: batch.source, batch.task.target: batch.target}
    memories = {
        code: memory_of(network, code, rows_of(text))[0].transpose(0, 1).flatten(1) for code, text in sides.items()
    }
    guide, (follower,) = memories.pop(hub).detach(), memories.values()
    total = 0
    for first in range(0, len(guide), 16):
        ours, theirs = (side[first : first + 16] - side[first : first + 16].mean(0) for side in (follower, guide))
        scores, own = F.cosine_similarity(ours[:, None], theirs[None], dim=2) / 0.2, torch.arange(len(ours))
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
    config, sizes = plan.config, plan.manifest.vocabulary_sizes
    return Network(config.model, {key: build_module(key, config.model, sizes, config.seed) for key in plan.parameters})


def trained_weights(plan):
    train, network = plan.config.train, initial_network(plan)
    settings = train.adam_betas, train.adam_epsilon, train.weight_decay
    optimizers = {key: torch.optim.AdamW(network.modules[key].parameters(), 0.0, *settings) for key in plan.trained}
    feed = Feed(plan, range(len(plan.schedule.slots)))
    for step in range(train.steps):
        batches = feed.batches(step).values()
        total = sum(summed_loss(network, batch, train.label_smoothing) for batch in batches)
        aligned = [batch for batch in batches if batch.task.kind == "translation"]
        total += plan.config.loss.alignment * sum(alignment_loss(network, batch, "en") for batch in aligned)
        (total / sum(batch.target_tokens for batch in batches)).backward()
        for key in {key for batch in batches for key in batch.task.trained}:
            nn.utils.clip_grad_norm_(network.modules[key].parameters(), train.clip_norm)
            optimizers[key].param_groups[0]["lr"] = learning_rate(step + 1, train)
            optimizers[key].step()
            optimizers[key].zero_grad()
    return {str(key): module.state_dict() for key, module in network.modules.items()}
