"""The commands that manage users' decoders. A decoder is code, so no MCP tool can add one."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from flowtap.cli.config import UnusedDb
from flowtap.cli.options import AsJson
from flowtap.cli.output import print_json, print_table, say, warn
from flowtap_store.units import counted

decoder = Typer(no_args_is_help=True, help="Manage your own decoders, for encrypted or private encodings.")
commands = Typer()
commands.add_typer(decoder, name="decoder")


@decoder.command()
def add(file: Annotated[Path, Argument(help="The Python file that holds the decoder.")], _: UnusedDb = None) -> None:
    """Use a decoder for every question, on old captures too. Example: flowtap decoder add pay.py"""
    from flowtap_store.decoders.configuring import add_decoder

    added = add_decoder(file)
    editing = "It has no encode, so its fields cannot be edited."
    if added.can_encode:
        editing = "Replays and mocks can edit its fields."
    say(f"Added {added.file} for the flows that match: {added.filter or '(all)'}\n{editing}")
    _warn_if_overridden()


@decoder.command("list")
def list_all(_: UnusedDb = None, as_json: AsJson = False) -> None:
    """List the decoders, and check that each one loads."""
    from flowtap_store.decoders.configuring import list_decoders

    found = list_decoders()
    if as_json:
        print_json(found)
        return
    say(f"{counted(len(found), 'decoder')}.")
    rows = []
    for info in found:
        state = "decodes and encodes" if info.can_encode else "decodes"
        rows.append([str(info.file), info.filter, info.problem or state])
    print_table(["file", "filter", "state"], rows, wrap="file")


@decoder.command()
def remove(file: Annotated[str, Argument(help="Its path, or only its name.")], _: UnusedDb = None) -> None:
    """Stop using a decoder. Its file stays."""
    from flowtap_store.decoders.configuring import remove_decoder

    say(f"Removed {remove_decoder(file)} from the config file.")
    _warn_if_overridden()


def _warn_if_overridden() -> None:
    if os.environ.get("FLOWTAP_DECODERS"):
        warn("The environment beats the file, so FLOWTAP_DECODERS still names the decoders. Unset it there.")
