"""One start of the workers, as Ray actors in a placement group, watched until they finish or one of them fails."""

import math
import pickle
import time
from collections.abc import Callable
from typing import Any

import ray

from m2scale.errors import brief
from m2scale.parallel.plan import Plan
from m2scale.training.events import Event
from ray_jobs.runtime.heartbeat import Heartbeat
from ray_jobs.runtime.ranks import in_rank_order, visible_gpus
from ray_jobs.runtime.root_cause import Fault, is_hung, root_cause
from ray_jobs.runtime.session import ray_options
from ray_jobs.runtime.worker_main import POLL_SECONDS, Assignment, TrainingWorker, Work

_START_SECONDS = 900  # a new node may first have to install the job's runtime environment
_AFTERMATH_SECONDS = 3  # after a failure, how long to collect what the other workers and Ray have to say


class WorkerGroup:
    """A worker for each bundle of a placement group. They load their libraries at once, and train when `run`."""

    def __init__(self, reservation: Any, resources: dict[str, float], cancelled: Callable[[], bool]) -> None:
        self.size, self._reservation, self._cancelled = reservation.bundle_count, reservation, cancelled
        self._heartbeats: list[Heartbeat] = []
        self._fault: Fault | None = None
        actor, strategy = ray.remote(TrainingWorker), ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy
        self._actors = [
            actor.options(scheduling_strategy=strategy(reservation, bundle), **ray_options(resources)).remote()
            for bundle in range(self.size)
        ]
        try:
            self._assign_ranks(int(resources["CPU"]))
        except (ray.exceptions.RayError, TimeoutError) as error:
            self._fault = Fault(f"the workers did not start: {brief(error)}")

    def _assign_ranks(self, threads: int) -> None:
        locations = self._answers([actor.location.remote() for actor in self._actors])
        order = in_rank_order(locations)
        self._actors, locations = [self._actors[index] for index in order], [locations[index] for index in order]
        (rendezvous,) = self._answers([self._actors[0].open_rendezvous.remote()])
        for rank, (location, gpus) in enumerate(zip(locations, visible_gpus(locations), strict=True)):
            self._actors[rank].start.remote(Assignment(rank, self.size, threads, gpus, rendezvous))
            self._heartbeats.append(Heartbeat(rank, location.address, location.process))

    def _answers(self, calls: list[Any]) -> list[Any]:
        """The results of calls to starting actors. One whose node is lost would wait for another for ever."""
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline and not self._cancelled():
            try:
                return ray.get(calls, timeout=POLL_SECONDS)
            except ray.exceptions.GetTimeoutError:
                if ray.util.placement_group_table(self._reservation)["state"] != "CREATED":
                    raise TimeoutError("a node was lost") from None
        raise TimeoutError(f"Ray did not create them within {_START_SECONDS} seconds")

    def run(
        self,
        plan: Plan,
        settings: dict[str, Any],
        on_event: Callable[[Event], None],
        stopping: Callable[[], bool],
        checking: bool = False,
    ) -> Fault | None:
        """Train, and then end the workers. Returns None if all went well, and otherwise what failed and where."""
        try:
            if self._fault:
                return self._fault
            work = ray.put(pickle.dumps(Work(plan, settings, checking)))
            for actor in self._actors:
                actor.submit.remote(work)
            return self._watch(plan.config.cluster.timeout, on_event, stopping)
        finally:
            self.close()

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        ray.util.remove_placement_group(self._reservation)

    def _watch(self, timeout: float, on_event: Callable[[Event], None], stopping: Callable[[], bool]) -> Fault | None:
        heartbeats, lost, deadline = self._heartbeats, dict[int, str](), math.inf
        for heartbeat in heartbeats:
            heartbeat.received = heartbeat.advanced = time.monotonic()
        polls = {actor.poll.remote(stopping()): rank for rank, actor in enumerate(self._actors)}
        while polls and time.monotonic() < deadline:
            ray.wait(list(polls), timeout=POLL_SECONDS)
            now, stop, events = time.monotonic(), stopping(), list[Event]()
            for poll in ray.wait(list(polls), num_returns=len(polls), timeout=0)[0]:
                rank = polls.pop(poll)
                try:
                    heartbeat, news = ray.get(poll)
                except ray.exceptions.RayError as error:
                    lost[rank] = str(error)
                    continue
                has_advanced = heartbeat.collective_count != heartbeats[rank].collective_count
                heartbeat.received, heartbeat.advanced = now, now if has_advanced else heartbeats[rank].advanced
                heartbeats[rank], events = heartbeat, events + news
                if not heartbeat.done:
                    polls[self._actors[rank].poll.remote(stop)] = rank
            for event in events:
                on_event(event)
            if errors := [heartbeat.error for heartbeat in heartbeats if heartbeat.error]:
                raise errors[0]
            if lost or any(heartbeat.crash for heartbeat in heartbeats):
                deadline = min(deadline, now + _AFTERMATH_SECONDS)
            elif is_hung(heartbeats, timeout, now):
                return root_cause(heartbeats, lost, timeout, now)
        return None if deadline == math.inf else root_cause(heartbeats, lost, timeout, time.monotonic())
