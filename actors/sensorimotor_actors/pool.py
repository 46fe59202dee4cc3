"""The pool of Ray actors that runs simulations. It assigns items to actors, and reassigns an item if its actor dies."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from sensorimotor_actors.errors import MAX_WORKER_RESTARTS, create_worker_crash_error


@ray.remote(scheduling_strategy="SPREAD")
class SimulatorActor:
    """A process that applies one function to items in turn."""

    def set_function(self, function: Callable[[Any], Any]) -> None:
        """Store the `function` that `run` applies. The call completes only once the actor is scheduled."""
        self._function = function

    def run(self, item: Any) -> Any:
        """Return the stored function's result for `item`."""
        return self._function(item)


def map_on_actors[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    actors: int,
    on_idle: Callable[[], None],
    idle_actors: list[Any] | None = None,
    **options: Any,
) -> Generator[tuple[int, Result]]:
    """Yield (index, `function(item)`) for `items` in order of completion, using at most `actors` actors.

    `function` must be idempotent. Only a running actor is assigned an item, so actors that wait for a CPU trigger the
    autoscaler but block no item on a cluster that has shrunk; Ray's built-in restarts would leave the item queued on
    its actor. `on_idle` is called after every second in which no call completed.

    If `idle_actors` is a list, actors are taken from it and returned to it. Such actors reserve no CPU, because they
    would otherwise block all other tasks. `options` are Ray's actor options.
    """
    pending_indices = deque(range(len(items)))
    unfinished_count = len(items)
    # In both mappings, the index None denotes an actor that is still starting.
    crash_counts = Counter[int | None]()
    active_calls: dict[Any, tuple[Any, int | None]] = {}
    actor_class = SimulatorActor.options(num_cpus=1 if idle_actors is None else 0, **options)  # type: ignore[attr-defined]

    def start_actor() -> None:
        actor = idle_actors.pop() if idle_actors else actor_class.remote()
        active_calls[actor.set_function.remote(function)] = actor, None

    try:
        for _ in range(min(actors, len(items))):
            start_actor()
        while unfinished_count:
            completed_calls, _ = ray.wait(list(active_calls), timeout=1)
            if not completed_calls:
                on_idle()
                continue
            actor, index = active_calls.pop(completed_calls[0])
            try:
                result = ray.get(completed_calls[0])
            except RayTaskError:
                ray.kill(actor)
                raise
            except RayError as error:
                crash_counts[index] += 1
                if index is None and crash_counts[None] > MAX_WORKER_RESTARTS * actors:
                    raise create_worker_crash_error("starting a simulator", error) from None
                if index is not None:
                    if crash_counts[index] > MAX_WORKER_RESTARTS:
                        raise create_worker_crash_error(items[index], error) from None
                    pending_indices.appendleft(index)
                start_actor()
                continue
            if pending_indices:
                next_index = pending_indices.popleft()
                active_calls[actor.run.remote(items[next_index])] = actor, next_index
            elif idle_actors is None:
                ray.kill(actor)
            else:
                idle_actors.append(actor)
            if index is not None:
                unfinished_count -= 1
                yield index, result
    finally:
        for actor, _ in active_calls.values():
            ray.kill(actor)
