"""Names for the formats that have none, as a last comment, which other readers never reach."""

import json
import re
from collections.abc import Iterator

from alphamp.graph.names import checked_names, state_labels
from alphamp.io.flat import FlatModel
from alphamp.io.text import line_error
from alphamp.io.tokens import Tokens

_MARK = "# alphamp names: "
_FOOTER = re.compile(rf"{_MARK}(.*)")


def footer(model: FlatModel) -> Iterator[str]:
    if model.names or model.state_names:
        yield f"\n{_MARK}{json.dumps({'variables': model.names, 'states': model.state_names})}\n"


def with_footer_names(model: FlatModel, tokens: Tokens) -> FlatModel:
    match = _FOOTER.search(tokens.source)
    if not match:
        return model
    try:
        given = json.loads(match[1])
        labels = given["states"] and state_labels(given["states"], len(model.states))
        names = checked_names(given["variables"], model.states, labels or None)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        line = tokens.source.count("\n", 0, match.start()) + 1
        problem = f"the names in this comment do not fit the model ({error}); mend or delete it"
        raise line_error(tokens.path, line, problem) from None
    return model._replace(names=names.variables, state_names=names.states)
