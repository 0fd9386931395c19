"""What a learner can say about its own run."""

from dataclasses import dataclass, field

from headstart.storage.pickles import public


@public("headstart.aggregation")
@dataclass(frozen=True)
class Regret:
    """How a learner fared against one expert, over the rounds in which that expert predicted.

    Attributes
    ----------
    loss : float
        The expert's.
    regret : float
        The learner's loss in the same rounds, less the expert's.
    bound : float
        A proven upper limit on `regret`.
    """

    n_rounds: int
    loss: float
    regret: float
    bound: float


@public("headstart.aggregation")
@dataclass(frozen=True, kw_only=True)
class Certificate:
    """The loss that a run incurred, its regret, and the bound that covers it.

    Attributes
    ----------
    loss_name : str
        The loss that every figure here is measured in.
    n_rounds : int
        How many rounds were scored, each before it was learned.
    loss : float
        The learner's loss, summed over the rounds.
    comparator : str
        What the regret is measured against.
    regret : float
        `loss` less the comparator's loss.
    bound : float or None
        A proven upper limit on `regret`, or None where no theorem covers the code that ran.
    assumptions : tuple of str
        What the bound rests on, and which of it was checked on the data.
    expert_losses : dict of str to float
        The summed loss of each expert that predicted in every round.
    regrets : dict of str to Regret
        The comparison with each expert that predicted in any, and how many rounds it rests on.
    notes : tuple of str
        What else a reader must know, such as rows that the bound leaves out.
    """

    loss_name: str
    n_rounds: int
    loss: float
    comparator: str
    regret: float
    bound: float | None
    assumptions: tuple[str, ...]
    expert_losses: dict[str, float] = field(default_factory=dict)
    regrets: dict[str, Regret] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        bound = "no bound covers this run" if self.bound is None else f"at most {self.bound:.6g}"
        return "\n".join(
            [
                f"Loss {self.loss:.6g} over {self.n_rounds:,} rounds: {self.loss_name}",
                f"Regret {self.regret:.6g} ({bound}) against {self.comparator}",
                *(f"Assumes: {text}" for text in self.assumptions),
                *(f"Note: {text}" for text in self.notes),
            ]
        )
