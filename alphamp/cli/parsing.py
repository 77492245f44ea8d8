"""An argument parser whose errors are short, and suggest what was meant."""

import argparse
import difflib
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

_NUMBER = re.compile(r"-?(\.?\d|inf$)")


def near_miss(word: str, known: Iterable[str]) -> str:
    """The end of an error message, or nothing."""
    names, word = {_bare(name): name for name in known}, _bare(word)
    close = [word] if word in names else [name for name in names if name.startswith(word)]
    close = close[:3] if word else []
    close = close or difflib.get_close_matches(word, names, n=1)
    return f"; did you mean {' or '.join(repr(names[name]) for name in close)}?" if close else ""


def _bare(name: str) -> str:
    return name.lstrip("-\N{EN DASH}\N{EM DASH}").casefold().replace("_", "-")


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        raw = argparse.RawDescriptionHelpFormatter
        super().__init__(**options, allow_abbrev=False, formatter_class=raw)
        self._negative_number_matcher = _NUMBER  # so that `--alphas -1,0,1` has a value

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nSee '{self.prog} --help'.\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        args = sys.argv[1:] if args is None else list(args)
        if self._subparsers is not None:
            args = [*args[1:2], "--help"] if args[:1] == ["help"] else args
            self._check_options(args[:1])
            if not args:
                self.exit(2, self.format_help())
            return super().parse_known_args(args, namespace)
        # First, since a misspelt option also looks like a missing one, or a surplus value.
        self._check_options(args[: args.index("--")] if "--" in args else args)
        found, surplus = super().parse_known_args(args, namespace)
        if surplus:
            hint = "; join a list with commas" if _NUMBER.match(surplus[0]) else ""
            self.error(f"unexpected argument {surplus[0]!r}{hint}")
        return found, surplus

    def _check_options(self, words: Sequence[str]) -> None:
        known = self._option_string_actions
        for name in (word.partition("=")[0] for word in words):
            is_option = name[:1] in ("-", "\N{EN DASH}", "\N{EM DASH}") and len(name) > 1
            is_known = name in known or (name[:2] in known and name[2:].isdecimal())
            if is_option and not (is_known or _NUMBER.match(name) or " " in name):
                self.error(f"unknown option {name}{near_miss(name, known)}")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            what = "/".join(action.option_strings) or "command"
            hint = near_miss(value, action.choices) or f"; choose from {', '.join(action.choices)}"
            self.error(f"unknown {what} {value!r}{hint}")
