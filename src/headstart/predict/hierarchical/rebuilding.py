"""Give a pool other features, and keep its account of the rows that it has served."""

from dataclasses import replace

from headstart.predict.families.gaussian import Gaussian
from headstart.predict.hierarchical.expectation_propagation import Summariser
from headstart.predict.hierarchical.output import Output, Response
from headstart.predict.hierarchical.renewal import renewed
from headstart.predict.hierarchical.reservoir import RowSample
from headstart.predict.hierarchical.state import PoolState, new_outputs
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows


def rebuilt(state: PoolState, encoder: Encoder, rows: Rows, n_threads: int) -> PoolState:
    """Return the state refitted to these grouped rows alone, whose values are `encoder`'s."""
    plain = Output.start(state.experts, encoder, has_noise=True).linear
    response = Response(Gaussian(), 0, state.weight_unit)
    gaussian = Summariser(encoder, rows, n_threads).summarise(plain, response).statistics
    # A refit chooses its tasks by the first output's summaries, before it makes them again.
    first, *others = new_outputs(state.experts, encoder, state.family)
    choice = state.choice
    state = replace(
        state,
        encoder=encoder,
        outputs=[replace(first, statistics=gaussian), *others],
        sample=RowSample.empty(len(encoder.sources)).extended(rows, 0),
        choice=choice and replace(choice, gaussian=choice.gaussian and gaussian),
    )
    return renewed(state, n_threads, afresh=True)
