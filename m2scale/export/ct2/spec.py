"""Maps the modules of one direction onto CTranslate2's Transformer, which then computes the same function.

The source's encoder, the bridge and both adapters become one stack of encoder layers.
"""

from typing import Any

import numpy as np
import torch
from ctranslate2 import specs
from ctranslate2.specs.attention_spec import MultiHeadAttentionSpec
from ctranslate2.specs.transformer_spec import TransformerDecoderLayerSpec, TransformerEncoderLayerSpec
from torch import Tensor, nn

from m2scale.data.vocabulary import END, START, Vocabulary
from m2scale.export.ct2.prompt import Prompt
from m2scale.kernels.portable import QK_NORM_EPSILON
from m2scale.languages.direction import Direction
from m2scale.model.bridge import TokenBridge
from m2scale.model.keys import BRIDGE, key_of
from m2scale.model.layers import Adapter, SelfAttention, sinusoids
from m2scale.model.network import Network
from m2scale.model.representor import Representor
from m2scale.model.rotary import ROTARY_BASE
from m2scale.search.stepper import IMPOSSIBLE

_NARROW = 8  # the width of a head or a hidden layer whose output is not used


def transformer_spec(network: Network, direction: Direction, target: Vocabulary, prompt: Prompt, positions: int) -> Any:
    """The spec shares memory with the network's weights, and quantizing it overwrites them."""
    config, decoder_module = network.model_config, _decoder(network, direction.target)
    encoder, decoder = _empty_stacks(network, direction, positions)
    encoder.embeddings[0].weight = _token_vectors(network, direction.source)
    decoder.embeddings.weight = _token_vectors(network, direction.target)
    encoder.layer = _encoder_layers(network, direction)
    decoder.layer = list(map(_decoder_layer, decoder_module.layers))
    if config.rotary:  # CTranslate2 adds no position vectors to a stack whose first layer is rotary
        encoder.layer.insert(0, _identity_layer(config.width, config.heads, in_decoder=False))
        decoder.layer.insert(0, _identity_layer(config.width, config.heads, in_decoder=True))
    if config.pre_norm:
        _set_norm(encoder.layer_norm, network.module("encoder", direction.source).norm)
        _set_norm(decoder.layer_norm, decoder_module.norm)

    output = network.target_embeddings(direction.target)
    bias = torch.zeros(len(target)) if output.bias is None else output.bias.clone()
    bias[[token for token in target.banned_ids if token not in prompt.target_prefix]] = IMPOSSIBLE
    _set_linear(decoder.projection, output.projection, bias)

    spec = specs.TransformerSpec(encoder, decoder)
    spec.config.layer_norm_epsilon = QK_NORM_EPSILON
    return spec


def _empty_stacks(network: Network, direction: Direction, positions: int) -> tuple[Any, Any]:
    """An encoder and a decoder that have their settings and their position vectors, but no layers yet."""
    config, imported = network.model_config, network.model_config.imported
    settings = {
        "pre_norm": config.pre_norm,
        "activation": specs.Activation[imported.activation.upper() if imported else "RELU"],
        "layernorm_embedding": bool(imported and imported.embedding_norm),
    }
    encoder = specs.TransformerEncoderSpec(0, config.heads, **settings)
    decoder = specs.TransformerDecoderSpec(0, config.heads, **settings)
    if not imported:
        table = sinusoids(torch.arange(positions), config.width).numpy()
        encoder.position_encodings.encodings = decoder.position_encodings.encodings = table
        return encoder, decoder
    source, target = (network.module("embedding", language) for language in direction)
    for stack, stack_input in ((encoder, source.source_input), (decoder, target.target_input)):
        stack.scale_embeddings = imported.scale_embedding
        stack.position_encodings.encodings = stack_input.position_table(positions).numpy()
        if imported.embedding_norm:
            _set_norm(stack.layernorm_embedding, stack_input.norm)
    return encoder, decoder


def _decoder(network: Network, language: str) -> Any:
    decoder = network.module("decoder", language)
    return getattr(decoder, "stack", decoder)  # a pack may wrap the ordinary decoder


def _token_vectors(network: Network, language: str) -> np.ndarray:
    """The embedding, with the language's own vector added where a group shares it."""
    embedding = network.module("embedding", language)
    if embedding.tags is None:
        return embedding.weight.numpy()
    vectors, tagged = embedding.weight.clone(), slice(None) if embedding.tags_every_token else [START, END]
    vectors[tagged] += embedding.tags[embedding.languages.index(language)]
    return vectors.numpy()


def _encoder_layers(network: Network, direction: Direction) -> list[Any]:
    config = network.model_config
    encoder = network.modules[key_of("encoder", direction.source, config)]
    layers = [_encoder_layer(layer) for layer in encoder.layers[: config.encoder_layers]]
    if isinstance(encoder, Representor) and len(layers) == len(encoder.layers):
        norm = layers[-1].ffn.layer_norm
        signs = np.resize(np.array([-1, 1], np.float32), config.width)  # see Representor.encode
        norm.gamma, norm.beta = norm.gamma * signs, norm.beta * signs
    if isinstance(bridge := network.modules.get(BRIDGE), TokenBridge):
        layers.append(_bridge_layer(bridge))
    elif bridge:
        layers += map(_encoder_layer, bridge.layers)
    adapters = encoder.adapter, _decoder(network, direction.target).adapter
    return layers + [_adapter_layer(each, config.heads) for each in adapters if isinstance(each, Adapter)]


def _encoder_layer(layer: Any) -> Any:
    spec = TransformerEncoderLayerSpec()
    spec.self_attention = _self_attention(layer.self_attention)
    _set_feed_forward(spec.ffn, layer.feed_forward)
    return spec


def _decoder_layer(layer: Any) -> Any:
    spec, cross = TransformerDecoderLayerSpec(), layer.cross_attention
    spec.self_attention = _self_attention(layer.self_attention)
    _set_sublayer(spec.attention, spec.attention.linear, cross, cross.query, cross.key_value)
    _set_feed_forward(spec.ffn, layer.feed_forward)
    return spec


def _bridge_layer(bridge: Any) -> Any:
    """A one-layer bridge is self-attention, once its offset is in the queries' bias and in the residual's."""
    (layer,), spec = bridge.layers, TransformerEncoderLayerSpec()
    cross, (projections, output) = layer.cross_attention, spec.self_attention.linear
    query_bias = cross.query.bias + cross.query.weight @ bridge.offset
    _set_linear(
        projections,
        torch.cat([cross.query.weight, cross.key_value.weight]),
        torch.cat([query_bias, cross.key_value.bias]),
    )
    _set_linear(output, cross.output.weight, cross.output.bias + bridge.offset)
    _set_norm(spec.self_attention.layer_norm, cross.norm)
    _set_feed_forward(spec.ffn, layer.feed_forward)
    return spec


def _adapter_layer(adapter: Adapter, heads: int) -> Any:
    """A layer with no norms, which CTranslate2 runs with no residual connections either.

    Its attention copies each token, because a relative position bias rules out every distance but 0. Its feed-forward
    block has the adapter's units, and more that carry the input through as relu(x) - relu(-x).
    """
    spec, identity = TransformerEncoderLayerSpec(relative_attention_bias=True), torch.eye(adapter.down.in_features)
    attention = spec.self_attention
    del attention.layer_norm, spec.ffn.layer_norm
    attention.relative_attention_bias = np.full((8, heads), IMPOSSIBLE, np.float32)  # [buckets of distances, heads]
    attention.relative_attention_bias[0] = 0
    attention.relative_attention_max_distance = np.int32(8)
    _set_linear(attention.linear[0], torch.cat([0 * identity, 0 * identity, identity]))
    _set_linear(attention.linear[1], identity)
    hidden_bias = torch.cat([torch.zeros(2 * len(identity)), adapter.down.bias])
    _set_linear(spec.ffn.linear_0, torch.cat([identity, -identity, adapter.down.weight]), hidden_bias)
    _set_linear(spec.ffn.linear_1, torch.cat([identity, -identity, adapter.up.weight], dim=1))
    return spec


def _identity_layer(width: int, heads: int, in_decoder: bool) -> Any:
    """A layer whose norms are inside its residual branches, and whose weights are all zero."""
    inner = heads * _NARROW
    settings = {"pre_post_layer_norm": True, "head_dim": _NARROW}
    if in_decoder:
        spec = TransformerDecoderLayerSpec(external_pre_post_encoder_layers=True, **settings)
        for linear, size in zip(
            spec.attention.linear, [(inner, width), (2 * inner, width), (width, inner)], strict=True
        ):
            _set_linear(linear, torch.zeros(size))
    else:
        spec = TransformerEncoderLayerSpec(**settings)
    linears = *spec.self_attention.linear, spec.ffn.linear_0, spec.ffn.linear_1
    for linear, size in zip(
        linears, [(3 * inner, width), (width, inner), (_NARROW, width), (width, _NARROW)], strict=True
    ):
        _set_linear(linear, torch.zeros(size))
    for name, norm in vars(spec).items():
        if name.endswith("layer_norm"):
            norm.gamma = norm.beta = np.zeros(width, np.float32)
    return spec


def _self_attention(block: SelfAttention) -> Any:
    spec = MultiHeadAttentionSpec(
        self_attention=True,
        rotary_dim=0 if block.rotary else None,  # 0 rotates the whole head
        rotary_interleave=True,
        rotary_base=ROTARY_BASE,
        qk_norm=bool(block.qk_gain),
    )
    if block.qk_gain:
        spec.q_norm.gamma = spec.k_norm.gamma = np.full(block.head_width, block.qk_gain, np.float32)
    _set_sublayer(spec, spec.linear, block, block.query_key_value)
    return spec


def _set_feed_forward(spec: Any, block: Any) -> None:
    _set_sublayer(spec, [spec.linear_0, spec.linear_1], block, block.expand)


def _set_sublayer(spec: Any, linears: list[Any], block: Any, *inputs: Any) -> None:
    for linear, module in zip(linears, [*inputs, block.output], strict=True):
        _set_linear(linear, module.weight, module.bias)
    _set_norm(spec.layer_norm, block.norm)


def _set_linear(spec: Any, weight: Tensor, bias: Tensor | None = None) -> None:
    spec.weight = weight.numpy()
    if bias is not None:
        spec.bias = bias.numpy()


def _set_norm(spec: Any, norm: nn.LayerNorm) -> None:
    spec.gamma, spec.beta = norm.weight.numpy(), norm.bias.numpy()
