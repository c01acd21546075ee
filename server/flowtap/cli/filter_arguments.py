"""Telling a negated filter term, such as `-host:google`, from short options.

Left to itself, the parser reads that term letter by letter, and finds `-o st:google` in it. In a command that takes a
filter, a word is therefore an option only if it is spelled exactly like one. Every other word is an argument.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from typer.core import TyperArgument, TyperGroup, TyperOption


class FilterAwareGroup(TyperGroup):
    """The root of the commands. It applies the rule to every command below it, so none has to ask for it."""

    # Typer does not export the classes of its contexts and commands.
    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        return name, command, _protect_filters(command, ctx, words)


def takes_filter(command: Any) -> bool:
    """Whether one of the command's arguments is called `filter`, or is shown as a FILTER in its help.

    A filter that is an option's value needs no care: the parser takes the next word whole.
    """
    arguments = [parameter for parameter in command.params if isinstance(parameter, TyperArgument)]
    return any("FILTER" in f"{argument.name} {argument.metavar}".upper() for argument in arguments)


def _protect_filters(command: Any, context: Any, words: list[str]) -> list[str]:
    if isinstance(command, TyperGroup) and words and words[0] in command.commands:
        return [words[0], *_protect_filters(command.commands[words[0]], context, words[1:])]
    if command is None or not takes_filter(command):
        return words
    return _options_first(words, _value_counts(command.get_params(context)))


def _value_counts(parameters: Iterable[object]) -> dict[str, int]:
    """Return how many words follow each name of each option."""
    counts = {}
    for option in parameters:
        if not isinstance(option, TyperOption):
            continue
        takes_values = not option.is_flag and not option.count
        for name in (*option.opts, *option.secondary_opts):
            counts[name] = option.nargs if takes_values else 0
    return counts


def _options_first(words: list[str], value_counts: dict[str, int]) -> list[str]:
    """Reorder the words as `OPTIONS -- ARGUMENTS`. The parser looks for no option after the `--`."""
    options: list[str] = []
    arguments: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            arguments.extend(remaining)
        elif word in value_counts:
            values = list(islice(remaining, value_counts[word]))
            options += [word, *values]
            if len(values) < value_counts[word]:
                return options  # The parser reports the missing value. It must not take our `--` for it.
        elif word.startswith("--") and word.partition("=")[0] in value_counts:
            options.append(word)
        else:
            arguments.append(word)
    return [*options, "--", *arguments]
