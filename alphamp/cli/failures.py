"""Failed solves, in the command line's terms."""

from typing import Any

import numpy as np

from alphamp.solvers.status import Status

FAILURES = {
    Status.NOT_CONVERGED: "not converged, so the output is only the last iterate. Try a larger "
    "--max-steps",
    Status.IMPOSSIBLE_EVIDENCE: "impossible evidence: no assignment has a positive probability, "
    "so Z = 0",
    Status.INVALID_INPUT: "the input holds a value that cannot be used, such as a huge one",
    Status.NO_SUPPORT: "no state is left: at alpha <= 0 any zero within reach rules a state out, "
    "or else the evidence is impossible. Try an alpha above 0",
}


def status_words(statuses: Any) -> list[str]:
    return [Status(code).name.lower().replace("_", " ") for code in np.ravel(statuses).tolist()]


def failure_of(statuses: Any) -> str | None:
    """What to say of the worst of these solves, if any failed."""
    statuses = np.ravel(statuses)
    if not (worst := Status(statuses.max())):
        return None
    share = f"at {np.sum(statuses == worst)} of {len(statuses)} points, " * (len(statuses) > 1)
    return share + FAILURES[worst]
