"""Split an update's responses into micro-batches by token budget, and deal those to the learner's ranks."""

from collections.abc import Sequence
from math import ceil, inf

from paretrain.core import Target
from paretrain.models.tree import inputs_of, shared_length

MicroBatch = list[Target]


def pack(units: Sequence[Sequence[Target]], budget: int, ranks: int) -> list[list[MicroBatch]]:
    """The micro-batches of each rank. A unit, such as a pair, is never split; one above the budget goes alone.

    Every rank gets the same number, if need be empty ones, because ZeRO 2 and 3 communicate in each pass.
    """
    # Sorting puts shared prompts side by side, where they cost nothing.
    ordered = sorted(units, key=lambda unit: inputs_of(unit[0]))
    costs = _costs(ordered)
    fewest = _cuts(costs, budget, inf)
    # Aiming every micro-batch at one size keeps a rank from waiting while another finishes a larger one.
    wanted = ceil(len(fewest) / ranks) * ranks
    even = _cuts(costs, budget, sum(added for _, added in costs) / wanted)
    starts = even if len(even) <= wanted else fewest
    bounds = zip(starts, [*starts[1:], len(ordered)], strict=True)
    batches = [[target for unit in ordered[start:stop] for target in unit] for start, stop in bounds]
    batches += [[] for _ in range(-len(batches) % ranks)]
    return [batches[rank::ranks] for rank in range(ranks)]


def _costs(units: Sequence[Sequence[Target]]) -> list[tuple[int, int]]:
    """For each unit, its tokens if it opens a micro-batch, and the tokens that it adds after the unit before it."""
    costs = []
    previous: list[int] = []
    for unit in units:
        sequences = sorted(map(inputs_of, unit))
        alone = sum(len(b) - shared_length(a, b) for a, b in zip([[], *sequences], sequences, strict=False))
        costs.append((alone, alone - shared_length(previous, sequences[0])))
        previous = sequences[-1]
    return costs


def _cuts(costs: list[tuple[int, int]], budget: int, aim: float) -> list[int]:
    """Where micro-batches start, if each closes at `aim` new tokens and none passes `budget`."""
    starts: list[int] = []
    size = total = 0
    for index, (alone, added) in enumerate(costs):
        if not starts or size + added > budget or total + added / 2 > aim * len(starts):
            starts.append(index)
            size = alone
        else:
            size += added
        total += added
    return starts
