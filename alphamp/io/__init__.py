"""Files: models, evidence, results and tables of numbers."""

from alphamp.io.alist import read_alist as read_alist
from alphamp.io.alist import write_alist as write_alist
from alphamp.io.files import read as read
