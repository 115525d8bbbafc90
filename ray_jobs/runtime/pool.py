"""A Ray Data actor pool, for work that loads a model once and then takes many items."""

import logging
from collections.abc import Iterator
from typing import Any

from m2scale.errors import RunError
from ray_jobs.runtime.session import Session, ray_options

Item = dict[str, Any]


def map_on_actors(
    session: Session, actor: type, args: tuple[Any, ...], items: list[Item], count: int, resources: dict[str, float]
) -> Iterator[Item]:
    """actor(*args)(item) for each item, on `count` actors. One that dies is replaced, and its items redone."""
    ray = session.start()
    from ray.data import ActorPoolStrategy, DataContext, from_items

    DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    results = from_items(items, override_num_blocks=len(items)).map(
        actor,
        fn_constructor_args=args,
        compute=ActorPoolStrategy(size=count, max_tasks_in_flight_per_actor=2),
        **ray_options(resources),
    )
    try:
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from batch.to_pylist()
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise RunError(f"A worker failed; run the command again to go on. {cause}") from None
