"""The base of all scenarios, and the draws that they share."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.random import RandomState
from pydantic import BaseModel, ConfigDict, Field

from ocl_scenarios.labels import Ints, LabelTable

Assignment = Literal["uniform", "cuts"]
# Whole numbers, so that a share typed as a fraction (0.5) is refused instead of read as 0.5%.
Percent = Annotated[int, Field(ge=0, le=100)]
TaskCount = Annotated[int, Field(ge=1, le=10_000)]


class Scenario(BaseModel):
    """A rule that orders training samples in time. Its fields are its parameters.

    Users' results depend on every draw and on the order of the draws. To change either, add a
    scenario that supersedes this one.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: ClassVar[str]
    title: ClassVar[str]
    version: ClassVar[int] = 1
    uses_domains: ClassVar[bool] = False

    @abstractmethod
    def arrange(self, labels: LabelTable, random: RandomState) -> tuple[Ints, Ints]:
        """Return the table's rows in stream order, and the task at each stream position.

        NumPy promises never to change `RandomState`'s draws. `Generator` has no such promise.
        """


def renumber(codes: Ints) -> tuple[Ints, int]:
    """Number the distinct codes from 0, keeping their order, and count them."""
    distinct, dense = np.unique(codes, return_inverse=True)
    return dense, len(distinct)


def cut_sizes(count: int, tasks: int, random: RandomState) -> Ints:
    """Split `count` at random points into very uneven shares, some of which may be 0."""
    if count == 0:
        return np.zeros(tasks, dtype=np.int64)
    cuts = np.sort(random.randint(0, count, size=tasks - 1, dtype=np.int64))
    return np.diff(cuts, prepend=0, append=count)


def deal(count: int, tasks: int, assignment: Assignment, random: RandomState) -> Ints:
    """Give a task to each of `count` items, which the caller has shuffled."""
    if assignment == "uniform":
        return random.randint(0, tasks, size=count, dtype=np.int64)
    return np.repeat(np.arange(tasks), cut_sizes(count, tasks, random))


def shuffle_within_tasks(task_of_row: Ints, random: RandomState) -> tuple[Ints, Ints]:
    shuffled = random.permutation(len(task_of_row))
    order = shuffled[np.argsort(task_of_row[shuffled], kind="stable")]
    return order, task_of_row[order]
