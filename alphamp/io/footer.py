"""Names for the formats that have none, as a last comment, which other readers never reach."""

import json
import re
from collections.abc import Iterator

import numpy as np

from alphamp.graph.names import Labels, checked_names, state_labels
from alphamp.io.text import line_error
from alphamp.io.tokens import Tokens

_MARK = "# alphamp names: "
_FOOTER = re.compile(rf"{_MARK}(.*)")


def footer(names: Labels | None, state_names: tuple[Labels, ...] | None) -> Iterator[str]:
    if names or state_names:
        yield f"\n{_MARK}{json.dumps({'variables': names, 'states': state_names})}\n"


def footer_names(
    tokens: Tokens, states: np.ndarray, default: Labels | None = None
) -> tuple[Labels | None, tuple[Labels, ...] | None]:
    """Of the variables, and of their states."""
    match = _FOOTER.search(tokens.source)
    if not match:
        return default, None
    try:
        given = json.loads(match[1])
        labels = given["states"] and state_labels(given["states"], len(states))
        names = checked_names(given["variables"], states, labels or None)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        line = tokens.source.count("\n", 0, match.start()) + 1
        problem = f"the names in this comment do not fit the model ({error}); mend or delete it"
        raise line_error(tokens.path, line, problem) from None
    return names.variables, names.states
