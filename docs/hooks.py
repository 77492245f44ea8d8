"""Lists every public name as a link, so a strict build fails if the reference lacks one."""

import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import alphamp

MARKER = "<!-- docs/hooks.py lists them here -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    if MARKER not in markdown:
        return markdown
    return markdown.replace(MARKER, "\n\n".join(_sections(alphamp)))


def _sections(package: ModuleType) -> Iterator[str]:
    members = {name: getattr(package, name) for name in sorted(package.__all__, key=str.lower)}
    yield f"## {package.__name__}"
    yield ", ".join(
        f"[`{name}`][{member.__module__}.{member.__name__}]"
        for name, member in members.items()
        if not inspect.ismodule(member)
    )
    for member in filter(inspect.ismodule, members.values()):
        yield from _sections(member)
