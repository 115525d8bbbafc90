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
    plan = make_plan(make_config(folder, "model.dropout=0", *settings))
    batches, outcomes = list(BatchLoader(plan, range(len(plan.schedule.slots))).batches(0).values()), []
    for kind in (Network, GroupedNetwork):
        modules, _ = reference.initial_network(plan).modules, torch.manual_seed(0)
        for key, module in modules.items():
            for parameter in module.parameters():  # or all languages would have the same layers
                parameter.data += 0.05 * torch.randn_like(parameter)
            module.train(key in plan.trained).requires_grad_(key in plan.trained).to(device)
        flat = FlatParameters({key: modules[key] for key in sorted(plan.trained)})
        flat.bind(torch.float32)
        network = kind(plan.config.model, modules)
        losses = accumulate_gradients(network, batches, plan.config.train, 0.01, flat.absorb_gradients)
        outcomes.append((losses, flat.gradient))
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-4)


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
