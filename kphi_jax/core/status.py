"""How the fit of one data set ended."""

import enum


class Status(enum.IntEnum):
    """In a batch, `status` is an array of these codes."""

    CONVERGED = 0
    NO_DATA = 1
    NOT_CONVERGED = 2
    INFINITE = 3
    INVALID_MODEL = 4

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "converged",
    Status.NO_DATA: "no observations",
    Status.NOT_CONVERGED: (
        "no minimum was confirmed (pass start= or more n_starts; or the model has a kink, or only nears its best fit "
        "as a parameter grows without bound)"
    ),
    Status.INFINITE: "the divergence is infinite at every start (an observed cell has probability 0; try start=)",
    Status.INVALID_MODEL: "the model's cells do not sum to one at the estimate (is a tail cell missing?)",
}
