"""The flags of `budget` and `step`, made from the tables that also give their panes' fields."""

import argparse
from collections.abc import Iterable

from tensorscope.core.budget.options import SWITCH, Option


def add_options(parser: argparse.ArgumentParser, options: Iterable[Option]) -> None:
    for option in options:
        flag, explanation = f"--{option.key}", option.help
        if option.choices == SWITCH:
            parser.add_argument(flag, dest=option.key, action="store_const", const="on", help=explanation)
            continue
        explanation += f" (default: {option.default})" if option.default else ""
        metavar = "|".join(option.choices) or "X"
        parser.add_argument(flag, dest=option.key, metavar=metavar, help=explanation.replace("%", "%%"))


def given_texts(args: argparse.Namespace, options: Iterable[Option]) -> dict[str, str]:
    return {option.key: text for option in options if (text := getattr(args, option.key)) is not None}
