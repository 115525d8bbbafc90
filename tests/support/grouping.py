"""Compares the grouped layers with the plain ones, on a GPU or in Triton's interpreter."""

import torch

from m2scale.model.grouped import GroupedNetwork
from m2scale.model.network import Network
from m2scale.parallel.flat import FlatParameters
from m2scale.tasks.loss import total_loss
from m2scale.training.gradients import accumulate_gradients
from m2scale.training.loader import BatchLoader
from tests.support import reference
from tests.support.runs import make_config, make_plan

SETTINGS = {
    "default": [],
    "frozen and adapted": [
        "model={tie_output: true, adapters: {qaa: 4}}",
        "train.freeze=['*.en']",
        "loss.consistency=1",
    ],
    "a shared encoder": ["method=fixed", "model.groups={pair: {languages: [qaa, qab], share: [encoder]}}"],
    "a group": [
        "model.groups={pair: {languages: [qaa, qab]}}",
        "model.bridge.kind=sel",
        "train.freeze=['embedding.*']",
    ],
    "the original layers": ["model.rotary=false", "model.qk_norm=false", "train.freeze=[bridge]"],
}


def assert_grouping_changes_nothing(folder, device, *settings):
    plan = make_plan(make_config(folder, "model.dropout=0", "train.batch_tokens=30", *settings))
    batches = list(BatchLoader(plan, range(len(plan.schedule.slots))).batches(0).values())

    def outcome(kind, seed):
        """The losses and the gradient; and how near any input of a plain layer's ReLU came to zero."""
        modules, _, margins = reference.initial_network(plan).modules, torch.manual_seed(seed), []
        for key, module in sorted(modules.items()):
            for parameter in module.parameters():  # or all languages would have the same layers
                parameter.data += 0.05 * torch.randn_like(parameter)
            module.train(key in plan.trained).requires_grad_(key in plan.trained).to(device)
            for name, part in module.named_modules():
                if name.endswith("expand"):
                    part.register_forward_hook(lambda _, __, out: margins.append(float(out.detach().abs().min())))
        flat = FlatParameters({key: modules[key] for key in sorted(plan.trained)})
        flat.bind(torch.float32)
        network = kind(plan.config.model, modules)
        losses = accumulate_gradients(network, batches, plan.config.train, 0.01, flat.absorb_gradients)
        return (losses, flat.gradient), min(margins, default=None)

    # Rounding may put an input on either side of a ReLU's kink, and that changes the gradient by a whole token's share.
    plain = ((seed, *outcome(Network, seed)) for seed in range(50))
    seed, expected = next((seed, found) for seed, found, margin in plain if margin > 1e-5)
    torch.testing.assert_close(outcome(GroupedNetwork, seed)[0], expected, rtol=1e-3, atol=1e-4)


def assert_the_gradient_holds_with_dropout(folder, device, *settings):
    """The backward pass must draw the forward pass's masks again, or the loss would not fall as its gradient says."""
    plan = make_plan(make_config(folder, "model.dropout=0.3", "loss.alignment=0", *settings))
    modules, batches = reference.initial_network(plan).modules, list(BatchLoader(plan, [0]).batches(0).values())
    flat, network = FlatParameters(modules).to(device), GroupedNetwork(plan.config.model, modules)
    flat.bind(torch.float32)

    def loss():
        torch.manual_seed(1)
        return total_loss(network, batches, 0.1, 1.0).total

    loss().backward()
    flat.absorb_gradients()
    with torch.no_grad():
        flat.vector += (step := 0.003 * flat.gradient / flat.gradient.norm())
        higher = loss()
        flat.vector -= 2 * step
        torch.testing.assert_close(higher - loss(), 2 * step @ flat.gradient, rtol=0.01, atol=0)
