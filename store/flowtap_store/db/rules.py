"""Rules: a filter and an action each. Through them, the processes of one machine tell its taps what to change.

A rule is for certain tap runs, so it ends with them however they end, and nobody has to clean up.
A tap never writes here. It reports the rules that it has loaded, and their hits, in its capture's details.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlmodel import col, delete, select

from flowtap_store.db.captures import Capture
from flowtap_store.db.saving import take_numbers
from flowtap_store.db.store import Store
from flowtap_store.db.tables import RuleRow, row_session
from flowtap_store.filter.filter import Filter
from flowtap_store.filter.terms import filter_text
from flowtap_store.model.actions import Action, Drop, Forward, Respond
from flowtap_store.model.body import Body
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Response
from flowtap_store.units import to_micros, to_seconds

WAIT_FOR_TAP_SECONDS = 600

_ACTION_NAMES: dict[type[Action], str] = {Respond: "respond", Drop: "drop", Forward: "forward"}
_ACTION_TYPES = {name: action_type for action_type, name in _ACTION_NAMES.items()}


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: int
    filter: Filter
    action: Action
    times: int | None
    """How many requests it applies to in each tap. None stands for all."""
    masked: bool
    """It was added under masking, so its filter matches a secret only by its whole value or its label."""
    taps: list[Capture]
    """The running taps that it is for. There are none while it waits for one to start."""


class RuleBook:
    """The rules of this machine."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._is_of_this_machine = col(RuleRow.machine) == store.machine

    def stored_ids(self) -> set[int]:
        """Return the id of every rule, cheaply. Rules never change, so a tap loads them only when this does."""
        with self._store.database.read() as connection:
            return set(connection.execute(select(RuleRow.id).where(self._is_of_this_machine)).scalars())

    def in_force(self) -> list[Rule]:
        """Return the rules whose taps still run or are yet to start, oldest first."""
        with self._store.database.read() as connection, row_session(connection) as session:
            rows = session.exec(select(RuleRow).where(self._is_of_this_machine).order_by(col(RuleRow.id))).all()
        if not rows:
            return []
        tap_runs = self._tap_runs(self._store.captures.all())
        rules = []
        for row in rows:
            own_taps = _own_taps(row, tap_runs)
            running = [tap for tap in own_taps if tap.live]
            is_waiting = row.for_next_tap and not own_taps and time.time() < _end_of_waiting(row)
            if running or is_waiting:
                filter = self._store.parse(row.filter)
                action = _read_action(row)
                rules.append(
                    Rule(id=row.id, filter=filter, action=action, times=row.times, masked=row.masked, taps=running)
                )
        return rules

    def add(self, filter: Filter, action: Action, times: int | None = None, *, masked: bool = False) -> int:
        """Store a rule for the taps that run now, or else for the next one. Return its id."""
        self.remove(self.stored_ids() - {rule.id for rule in self.in_force()})
        captures = self._store.captures.all()
        with self._store.database.write() as connection, row_session(connection) as session:
            [rule_id] = take_numbers(connection, "last_rule", 1)
            row = RuleRow(
                machine=self._store.machine,
                id=rule_id,
                filter=filter_text(filter),
                times=times,
                masked=masked,
                created=to_micros(time.time()),
                last_capture=max((capture.id for capture in captures), default=0),
                for_next_tap=not any(tap.live for tap in self._tap_runs(captures)),
                **_action_columns(action),
            )
            session.add(row)
        return rule_id

    def remove(self, ids: Collection[int]) -> None:
        if not ids:
            return
        with self._store.database.write() as connection:
            connection.execute(delete(RuleRow).where(self._is_of_this_machine, col(RuleRow.id).in_(ids)))

    def _tap_runs(self, captures: list[Capture]) -> list[Capture]:
        """Return every run of a tap on this machine, oldest first."""
        return [
            capture for capture in reversed(captures) if capture.is_tap_run and capture.machine == self._store.machine
        ]


def _end_of_waiting(row: RuleRow) -> float:
    return to_seconds(row.created) + WAIT_FOR_TAP_SECONDS


def _own_taps(row: RuleRow, tap_runs: list[Capture]) -> list[Capture]:
    """Return the tap runs that a rule is for, ended or not."""
    if not row.for_next_tap:
        return [tap for tap in tap_runs if tap.id <= row.last_capture]
    later = [tap for tap in tap_runs if tap.id > row.last_capture and tap.started < _end_of_waiting(row)]
    return later[:1]


def _action_columns(action: Action) -> dict[str, Any]:
    columns: dict[str, Any] = {"action": _ACTION_NAMES[type(action)], "delay": to_micros(action.delay)}
    if isinstance(action, Respond):
        columns["source_flow"] = action.source_flow
        columns["status"] = action.response.status
        columns["headers"] = action.response.headers
        columns["trailers"] = action.response.trailers
        columns["body"] = action.response.body.data
    return columns


def _read_action(row: RuleRow) -> Action:
    action_type = _ACTION_TYPES[row.action]
    delay = to_seconds(row.delay)
    if action_type is not Respond:
        return action_type(delay=delay)
    response = Response(
        status=row.status,
        headers=Headers((name, value) for name, value in row.headers or ()),
        trailers=Headers((name, value) for name, value in row.trailers or ()),
        body=Body(row.body or b""),
    )
    return Respond(delay=delay, response=response, source_flow=row.source_flow)
