"""Give a pool other features, and keep its account of the rows that it has served."""

from dataclasses import replace

from headstart.predict.experts.output import Output, Response
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.inputs.encoding import Encoder
from headstart.predict.inputs.rows import Rows
from headstart.predict.online.pool_state import PoolState, new_outputs
from headstart.predict.online.renewal import renewed
from headstart.predict.online.summarising import Summariser
from headstart.predict.state.row_sample import RowSample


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
