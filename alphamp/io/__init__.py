"""Files: models, codes, evidence, results and tables of numbers."""

from alphamp.io.alist import read_alist, write_alist
from alphamp.io.evidence import read_evidence, write_evidence
from alphamp.io.files import read, write
from alphamp.io.results import write_result
from alphamp.io.tables import Labelled, read_joint, read_points
from alphamp.io.text import FormatError
from alphamp.io.uai_results import read_assignment, read_log_z, read_marginals

__all__ = [
    "FormatError",
    "Labelled",
    "read",
    "read_alist",
    "read_assignment",
    "read_evidence",
    "read_joint",
    "read_log_z",
    "read_marginals",
    "read_points",
    "write",
    "write_alist",
    "write_evidence",
    "write_result",
]
