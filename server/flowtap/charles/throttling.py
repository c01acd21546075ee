"""Throttling through Charles when it runs, and otherwise through the tap."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from flowtap.analysis.rules import ListedRule, Rules
from flowtap.charles.control import Charles
from flowtap.charles.errors import AbsentError, CharlesError
from flowtap.charles.presets import OFF, OFFLINE, ON, TAP_PRESETS, resolve_preset
from flowtap_store.errors import RefusedError, UsageError, choose
from flowtap_store.filter.terms import filter_text, term
from flowtap_store.model.actions import Throttle

type Via = Literal["charles", "tap"]

_PROXIES: list[Via] = ["charles", "tap"]
_DEFAULT_PRESET = "3G"
_ALL_HOSTS = ""
_DOMAIN = re.compile(r"[\w.-]*[a-z]")
_HOST = re.compile(r"(?:[a-z]+://)?(?P<name>[\w.*-]+|\[[\da-f:.]+\])(?::(?P<port>\d{1,5}))?/?")


@dataclass(frozen=True, kw_only=True)
class ThrottleResult:
    via: Via
    """The proxy that throttles. After `off` it is `charles` if Charles was asked too."""
    active: bool
    preset: str | None = None
    rule: ListedRule | None = None
    """The tap's new rule."""
    removed: list[ListedRule] = field(default_factory=list)
    """The tap's throttles that have ended."""
    remark: str | None = None


def set_throttling(
    charles: Charles,
    rules: Rules,
    preset: str | None,
    figures: dict[str, float | None],
    *,
    host: str | None,
    via: str | None,
    until_exit: bool,
) -> ThrottleResult:
    """Start, replace or end a throttle. The arguments are those of `Traffic.throttle`."""
    preset = (preset or "").strip()
    own_figures = {name: value for name, value in figures.items() if value is not None}
    hosts = hosts_filter(host)
    proxy = choose("proxy for via", via, _PROXIES) if via else None
    if host or own_figures or preset.lower() == OFFLINE:
        if proxy == "charles":
            raise UsageError("Charles can only be given one of its presets. For the rest, leave out via.")
        proxy = "tap"
    if not preset and not own_figures:
        raise UsageError("Give a preset, such as 3G, offline or off, or one of down, up, latency, jitter and fail.")
    if preset.lower() == OFF:
        if own_figures:
            raise UsageError(f"off takes no {' or '.join(own_figures)}. Leave out one or the other.")
        return _turn_off(charles, rules, hosts, proxy)

    if proxy != "tap":
        try:
            in_charles = charles.set_throttling(preset)
        except AbsentError:
            if proxy == "charles":
                raise
        else:  # The tap's throttle for all hosts would come on top of it.
            removed = _remove(rules, _throttle_ids(rules, _ALL_HOSTS))
            return ThrottleResult(via="charles", removed=removed, **vars(in_charles))

    throttle, remark = tap_throttle(preset, own_figures)
    if charles.is_left_throttling():
        remark = f"{remark or ''} Charles's throttling stays on as well. off ends both.".lstrip()
    replaced = _throttle_ids(rules, hosts)
    rule = rules.add_action(hosts, throttle, ends_with_process=until_exit)
    if rule.last_problem:
        rules.remove(rule.id)
        raise RefusedError(rule.last_problem)
    removed = _remove(rules, replaced)
    return ThrottleResult(via="tap", active=True, preset=throttle.name, rule=rule, removed=removed, remark=remark)


def _turn_off(charles: Charles, rules: Rules, hosts: str, proxy: Via | None) -> ThrottleResult:
    removed = []
    if proxy != "charles":
        removed = _remove(rules, _throttle_ids(rules, hosts or None))
    result = ThrottleResult(via="tap", active=False, removed=removed)
    if proxy != "tap":
        try:
            charles.set_throttling(OFF)
            result = replace(result, via="charles")
        except CharlesError as error:
            is_absent = isinstance(error, AbsentError)
            if proxy == "charles" or not (is_absent or removed):
                raise
            if not is_absent:
                return replace(result, remark=f"Charles's own throttling is unchanged. {error}")
    remaining = [f"throttle {id}" for id in _throttle_ids(rules)]
    if remaining:
        return replace(result, remark=f"Still in force in the tap: {', '.join(remaining)}. A plain off ends all.")
    return result


def _throttle_ids(rules: Rules, hosts: str | None = None) -> list[int]:
    """Return the tap's throttles that have exactly this filter, or else all of them."""
    throttles = [rule for rule in rules.stored() if isinstance(rule.action, Throttle)]
    return [rule.id for rule in throttles if hosts is None or rule.filter_text == hosts]


def _remove(rules: Rules, ids: list[int]) -> list[ListedRule]:
    return [removed for id in ids for removed in rules.remove(id)]


def tap_throttle(preset: str, figures: dict[str, Any]) -> tuple[Throttle, str | None]:
    """Return the preset with the figures in place of its own, and a remark if it stands in for what was asked."""
    name, remark = resolve_preset(preset or ON, list(TAP_PRESETS))
    if name == ON and not figures:
        name = _DEFAULT_PRESET
        remark = f"The tap keeps no settings to turn on, so {name} stands in for them."
    throttle = replace(TAP_PRESETS.get(name, Throttle()), **figures)
    if throttle == Throttle():
        raise UsageError("That would slow nothing. Give a figure above 0, or the preset off.")
    return throttle, remark


def hosts_filter(host: str | None) -> str:
    """Return a filter for a host and its subdomains. The key `host` would take `myshop.test` for `shop.test`."""
    if not host or host.strip() == "*":
        return _ALL_HOSTS
    found = _HOST.fullmatch(host.strip().lower())
    if not found:
        raise UsageError(
            "Give one host, such as api.shop.test, *.shop.test or localhost:3000. "
            "A throttle slows whole connections, so it takes no path."
        )
    glob = f"{found['name']}:{found['port'] or '*'}/*"
    if not _DOMAIN.fullmatch(found["name"]):  # An address or a wildcard.
        return filter_text(term("glob", glob))
    return filter_text(term("glob", glob, f"*.{glob}"))
