"""The commands that manage the config file."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer, prompt

from flowtap.cli.options import Db, Json, open_traffic
from flowtap.cli.output import print_json, print_table, say, warn
from flowtap_store.paths import as_text
from flowtap_store.settings import config_file

if TYPE_CHECKING:
    from flowtap.charles.configuring import Shown

config = Typer(no_args_is_help=True, help="Manage the config file. The environment beats it; it beats the defaults.")
commands = Typer()
commands.add_typer(config, name="config")

_NAME = "Such as port, charles.pass or FLOWTAP_DB."
UnusedDb = Annotated[str | None, Option("--db", hidden=True)]
"""Scripts may pass it to every command."""


@config.command()
def show(_: UnusedDb = None, as_json: Json = False) -> None:
    """Show each setting and where it comes from. Passwords are never shown."""
    from flowtap.charles.configuring import show_settings

    found = show_settings()
    if as_json:
        print_json({"file": config_file(), "settings": found})
        return
    say(f"Config file: {config_file()}")
    print_table(["setting", "value", "from"], ([one.name, _text(one), one.source] for one in found), wide="value")
    for problem in filter(None, (one.problem for one in found)):
        warn(problem)


@config.command("set", context_settings={"ignore_unknown_options": True})  # A password may start with a dash.
def set_setting(
    name: Annotated[str, Argument(help=_NAME)],
    value: Annotated[str | None, Argument(help="Leave it out to be asked, which keeps it out of the history.")] = None,
    _: UnusedDb = None,
) -> None:
    """Save one setting. Example: flowtap config set port 8889"""
    from flowtap.charles.configuring import find_setting, save_setting

    if value is None and "=" in name:
        name, value = name.split("=", 1)
    setting = find_setting(name)
    shown = save_setting(setting, prompt(setting.name, hide_input=True) if value is None else value)
    say(f"Saved {shown.name} in {config_file()}.")
    _say_effect(shown)


@config.command()
def reset(name: Annotated[str | None, Argument(help=_NAME)] = None, _: UnusedDb = None) -> None:
    """Take one setting out of the file or, without a name, delete the file."""
    from flowtap.charles.configuring import find_setting, forget_setting, forget_settings

    if name is None:
        forget_settings()
        say(f"Reset: {config_file()} is gone, so the environment and the defaults apply.")
    else:
        _say_effect(forget_setting(find_setting(name)))


@config.command("test")
def check(db: Db = None, as_json: Json = False) -> None:
    """Check that the settings open the store and reach Charles. It changes nothing in Charles."""
    with open_traffic(db) as traffic:
        state, store = traffic.charles.state(), str(traffic.store.database)
    if as_json:
        print_json({"store": store, "charles": state})
    else:
        recording = "recording" if state.recording else "its recording is stopped"
        say(f"OK: connected to Charles at {state.address}; {recording}. The store is at {store}.")


def _text(shown: "Shown") -> str:
    return "-" if shown.value is None else as_text(shown.value if isinstance(shown.value, bool) else str(shown.value))


def _say_effect(shown: "Shown") -> None:
    if shown.source == "environment":
        warn(f"The environment beats the file, so {shown.name} is still {_text(shown)}. Unset it there.")
    else:
        restart = " Restart running servers and taps." if shown.name.startswith("FLOWTAP_") else ""
        say(f"{shown.name} is {_text(shown)}.{restart}")
