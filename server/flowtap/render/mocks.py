"""Mock rules, one line each."""

from dataclasses import replace

from flowtap.analysis.mocking import Mock, MockState
from flowtap.render.text import ANSWER_CHARACTERS, Budget, one_line
from flowtap_store.db.rules import WAIT_FOR_TAP_SECONDS
from flowtap_store.units import counted

_AFTER_ADDING = {
    MockState.ACTIVE: "It is in force, and ends when it is removed or the tap stops.",
    MockState.USED_UP: "It was in force, and traffic has used it up already.",
    MockState.WAITING: (
        f"No tap is running, so it is not in force. It applies to the next `flowtap tap` that starts within "
        f"{WAIT_FOR_TAP_SECONDS // 60} minutes, and ends with that."
    ),
    MockState.UNCONFIRMED: "The tap has not confirmed it, so requests may still reach the origin. List it to check.",
}


def render_added(mock: Mock) -> str:
    return f"Added {_line(mock)}\n{_AFTER_ADDING[mock.state]}"


def render_removed(mocks: list[Mock]) -> str:
    return "\n".join(_within_budget([f"Removed {_line(mock)}" for mock in mocks])) or "No mocks to remove."


def render_mocks(mocks: list[Mock]) -> str:
    if not mocks:
        return "No mocks."
    heading = counted(len(mocks), "mock")
    if len(mocks) > 1:
        heading += ", newest first; the first that matches applies"
    return "\n".join([f"{heading}.", *_within_budget([_line(mock) for mock in reversed(mocks)])])


def _line(mock: Mock) -> str:
    return one_line(str(replace(mock, url=one_line(mock.url, 160))), 300)


def _within_budget(lines: list[str]) -> list[str]:
    kept = Budget(ANSWER_CHARACTERS - 200).take(lines)
    if len(kept) < len(lines):
        kept.append(f"[{len(lines) - len(kept)} more; `flowtap mock list --json` shows all]")
    return kept
