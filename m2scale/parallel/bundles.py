"""Groups modules into bundles that share a DeepSpeed engine, and orders the bundles' all-reduces."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from typing import NamedTuple

from m2scale.model.keys import ModuleKey


class Bundle(NamedTuple):
    """Modules with one replica set, which are all trained or all idle in any step. They share an engine."""

    holders: tuple[int, ...]
    keys: tuple[ModuleKey, ...]


def bundle(holders: Mapping[ModuleKey, tuple[int, ...]], never_idle: Collection[ModuleKey]) -> list[Bundle]:
    """The bundles, in the order in which every worker steps them.

    Overlapping replica sets wait for each other. So they are coloured, with no worker in two sets of a colour, and
    taken a colour at a time: then the sets of one colour are all reduced at once.
    """
    groups = defaultdict(list)
    for key, workers in holders.items():
        groups[workers, None if key in never_idle else key].append(key)
    bundles = [Bundle(workers, tuple(keys)) for (workers, _), keys in groups.items()]
    taken, colours = defaultdict[int, set[int]](set), {}
    for each in sorted(bundles, key=lambda each: (-len(each.holders), each)):
        used = set().union(*(taken[worker] for worker in each.holders))
        colours[each] = next(colour for colour in count() if colour not in used)
        for worker in each.holders:
            taken[worker].add(colours[each])
    return sorted(bundles, key=lambda each: (len(each.holders) == 1, colours[each], each))


def longest_chain(bundles: Iterable[Bundle]) -> int:
    """The longest chain of all-reduces in a step that must run one after another."""
    depths = defaultdict[int, int](int)
    for each in bundles:
        if len(each.holders) > 1:
            depths.update(dict.fromkeys(each.holders, 1 + max(depths[worker] for worker in each.holders)))
    return max(depths.values(), default=0)
