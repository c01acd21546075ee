"""The commands that manage the config file."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer, prompt

from flowtap.cli.options import AsJson, Db, Yes, open_traffic, user_agrees
from flowtap.cli.output import print_json, print_table, say, warn
from flowtap_store.config_keys import UnknownEntry
from flowtap_store.errors import RefusedError
from flowtap_store.folders import second_config_notes
from flowtap_store.model.json_values import as_text
from flowtap_store.settings import config_file

if TYPE_CHECKING:
    from flowtap.configuring import SettingValue

config = Typer(no_args_is_help=True, help="Manage the config file. The environment beats it; it beats the defaults.")
commands = Typer()
commands.add_typer(config, name="config")

_NAME_HELP = "Such as port, charles.pass or FLOWTAP_DB."
UnusedDb = Annotated[str | None, Option("--db", hidden=True)]
"""Scripts may pass it to every command."""


@config.command()
def show(_: UnusedDb = None, as_json: AsJson = False) -> None:
    """Show each setting and where it comes from. Passwords are never shown."""
    from flowtap.configuring import show_settings

    problems = _file_problems()
    settings = show_settings()
    if as_json:
        print_json({"file": config_file(), "settings": settings, "problems": problems})
        return
    say(f"Config file: {config_file()}")
    rows = [[setting.name, _value_text(setting), setting.source] for setting in settings]
    print_table(["setting", "value", "from"], rows, wrap="value")
    problems += [setting.problem for setting in settings if setting.problem]
    for problem in problems:
        warn(problem)


@config.command("set", context_settings={"ignore_unknown_options": True})  # A password may start with a dash.
def set_setting(
    name: Annotated[str, Argument(help=_NAME_HELP)],
    value: Annotated[str | None, Argument(help="Leave it out to be asked, which keeps it out of the history.")] = None,
    _: UnusedDb = None,
) -> None:
    """Save one setting. Example: flowtap config set port 8889"""
    from flowtap.configuring import find_setting, save_setting

    if value is None and "=" in name:
        name, value = name.split("=", 1)
    setting = find_setting(name)
    problems = _file_problems()
    if value is None:
        value = str(prompt(setting.name, hide_input=True))
    shown = save_setting(setting, value)
    say(f"Saved {shown.name} in {config_file()}.")
    _say_effect(shown)
    for problem in problems:
        warn(problem)


@config.command()
def reset(name: Annotated[str | None, Argument(help=_NAME_HELP)] = None, yes: Yes = False, _: UnusedDb = None) -> None:
    """Take one setting or unknown entry out of the file. Without a name, ask, back the file up and delete it."""
    from flowtap.configuring import find_setting, forget_setting
    from flowtap_store.config_editing import remove_entries

    if name is None:
        _reset_everything(ask=not yes)
        return
    # An unknown entry comes first: its name may also be a short name of a setting, which must stay.
    unknown = _unknown_entries_called(name)
    if unknown:
        backup = remove_entries(unknown)
        say(f"Removed {', '.join(entry.name for entry in unknown)} from {config_file()}. Backup: {backup}")
    else:
        _say_effect(forget_setting(find_setting(name)))
    for problem in _file_problems():
        warn(problem)


@config.command("test")
def check(db: Db = None, as_json: AsJson = False) -> None:
    """Check that the settings open the store and reach Charles. It changes nothing in Charles."""
    with open_traffic(db) as traffic:
        state = traffic.charles.state()
        store = traffic.location
    if as_json:
        print_json({"store": store, "charles": state})
    else:
        recording = "recording" if state.recording else "its recording is stopped"
        say(f"OK: connected to Charles at {state.address}; {recording}. The store is at {store}.")


def _reset_everything(*, ask: bool) -> None:
    from flowtap_store.config_editing import delete_config_file

    path = config_file()
    if not path.exists():
        say(f"Nothing to reset: there is no {path}.")
        return
    if ask and not user_agrees(f"Delete {path}, with all its settings? A backup is kept."):
        raise RefusedError("Nothing was deleted. Answer y, add --yes, or name the one setting to reset.")
    backup = delete_config_file()
    say(f"Reset: {path} is gone, so the environment and the defaults apply. Backup: {backup}")


def _unknown_entries_called(name: str) -> list[UnknownEntry]:
    """Find the unknown entries with this name, which may leave out the table."""
    from flowtap_store.config_editing import find_unknown_entries

    entries = find_unknown_entries()
    exact = [entry for entry in entries if entry.name == name]
    return exact or [entry for entry in entries if entry.keys[-1] == name]


def _file_problems() -> list[str]:
    from flowtap_store.config_editing import find_unknown_entries

    return [entry.describe(config_file()) for entry in find_unknown_entries()] + second_config_notes()


def _value_text(shown: "SettingValue") -> str:
    if shown.value in (None, ()):
        return "-"
    if isinstance(shown.value, tuple):
        return ",".join(shown.value)
    if isinstance(shown.value, bool):
        return as_text(shown.value)  # In lower case, as the file has it.
    return str(shown.value)


def _say_effect(shown: "SettingValue") -> None:
    if shown.source == "environment":
        warn(f"The environment beats the file, so {shown.name} is still {_value_text(shown)}. Unset it there.")
    elif shown.name.startswith("FLOWTAP_"):
        say(f"{shown.name} is {_value_text(shown)}. Restart running servers and taps.")
    else:
        say(f"{shown.name} is {_value_text(shown)}.")
