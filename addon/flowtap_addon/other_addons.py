"""What the addons beside the tap need of it: the user's scripts, and mitmproxy's own options."""

import re

from mitmproxy import addonmanager, ctx, flowfilter, http

_BUILT_IN_PACKAGES = ("mitmproxy.", "flowtap_addon.")
_EDITING_HOOKS = ("requestheaders", "request", "response")


class OtherAddons:
    """Knows which hooks the user's addons have."""

    def __init__(self) -> None:
        self._registered: list[object] = []
        self._script_hooks: set[str] = set()
        self._has_user_addons = False

    def script_has_hook(self, name: str) -> bool:
        """Return whether a user's addon has the hook `requestheaders`, `request` or `response`."""
        self._refresh()
        return name in self._script_hooks

    def may_read_bodies(self) -> bool:
        """Return whether an addon may look at a body once it has ended, which must then be in mitmproxy's flow."""
        self._refresh()
        if self._has_user_addons or ctx.master.addons.get("view"):  # mitmweb and the console keep their flows there.
            return True
        if not ctx.master.addons.get("dumper"):
            return False
        return bool(ctx.options.flow_detail >= 3 or ctx.options.dumper_filter)

    def _refresh(self) -> None:
        """Look through the addons again if any was loaded, reloaded or removed. Every flow pays for the check."""
        registered = list(ctx.master.addons.lookup.values())
        if registered == self._registered:
            return
        self._registered = registered
        user_addons = [addon for addon in addonmanager.traverse(ctx.master.addons.chain) if not _is_built_in(addon)]
        self._script_hooks = set()
        for addon in user_addons:
            self._script_hooks.update(name for name in _EDITING_HOOKS if _has_hook(addon, name))
        self._has_user_addons = bool(self._script_hooks) or any(_sees_flows(addon) for addon in user_addons)


def keeps_whole_flows() -> bool:
    """Return whether mitmdump writes a file of its own. That needs the bodies and frames that we would free."""
    return bool(ctx.options.save_stream_file or ctx.options.hardump)


def rule_needs_request(flow: http.HTTPFlow) -> bool:
    """Return whether one of mitmdump's rules applies. They act in the `request` hook, too late for a stream."""
    if ctx.options.modify_body or ctx.options.server_replay:
        return True
    map_local = ctx.master.addons.get("maplocal")
    if map_local and any(_rule_applies(rule.matches, rule.regex, flow) for rule in map_local.replacements):
        return True
    map_remote = ctx.master.addons.get("mapremote")
    return bool(map_remote) and any(_rule_applies(rule.matches, rule.subject, flow) for rule in map_remote.replacements)


def _rule_applies(flow_filter: flowfilter.TFilter, url_pattern: str, flow: http.HTTPFlow) -> bool:
    return bool(flow_filter(flow) and re.search(url_pattern, flow.request.pretty_url))


def _is_built_in(addon: object) -> bool:
    return type(addon).__module__.startswith(_BUILT_IN_PACKAGES)


def _has_hook(addon: object, name: str) -> bool:
    return callable(getattr(addon, name, None))


def _sees_flows(addon: object) -> bool:
    """Return whether the addon gets flows in another hook. It may keep them, and read their bodies later."""
    return any(_has_hook(addon, name) for name in ("responseheaders", "error", "update"))
