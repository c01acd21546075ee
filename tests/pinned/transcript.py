"""Transcripts: text files that hold calls and what each printed.

A line at the left margin is a call or, after `#`, a comment. What a call printed is indented below it.

    $ flowtap show 8                a command, split as a POSIX shell would
    default> get_flow {"id": 8}     a tool of that tool set, or `tools/list`
    filter> status:5xx              the ids of the flows that match
"""

import re

_INDENT = "  "
_LONG_LINE = 160
_BEFORE_NESTED_JSON = re.compile(r'(?<=,) ?(?=(?:"[^"]+": ?)?[\[{])')
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def replay_transcript(transcript, run):
    """Return the transcript with what `run(call)` gives in place of each call's output."""
    lines = []
    for line in transcript.splitlines():
        if line.startswith(_INDENT):
            continue
        lines.append(line)
        if line and not line.startswith("#"):
            lines += _output_lines(run(line))
    return "\n".join(lines) + "\n"


def _output_lines(output):
    if not output:
        return []
    lines = []
    for line in output.removesuffix("\n").split("\n"):
        line = _CONTROL_CHARACTER.sub(lambda found: ascii(found[0]).strip("'"), line).rstrip(" ")
        first, *rest = _pieces(line or "[empty line]")
        lines.append(_INDENT + first)
        lines += [f"{_INDENT}↪ {piece}" for piece in rest]
    return lines


def _pieces(line):
    """Break a long line of JSON before each nested value, so that a change to one value is a short diff."""
    if len(line) > _LONG_LINE:
        return _BEFORE_NESTED_JSON.split(line)
    return [line]
