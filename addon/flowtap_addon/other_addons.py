"""What the addons beside the tap need of it: the user's scripts, and mitmproxy's own options."""

import re

from mitmproxy import addonmanager, ctx, http

_BUILT_IN_PACKAGES = ("mitmproxy.", "flowtap_addon.")
_BODY_HOOKS = ("request", "response")


class OtherAddons:
    def __init__(self) -> None:
        self._registered: list[object] = []
        self._script_hooks: set[str] = set()
        self._has_user_addons = False

    def script_has_hook(self, name: str) -> bool:
        """Whether an addon of the user's has the hook `request` or `response`, in which it may edit the body."""
        self._refresh()
        return name in self._script_hooks

    def read_bodies(self) -> bool:
        """Whether an addon may look at a body once it has ended, which must then be in mitmproxy's flow."""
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
        users = [addon for addon in addonmanager.traverse(ctx.master.addons.chain) if not _is_built_in(addon)]
        self._script_hooks = {name for name in _BODY_HOOKS if any(_has_hook(addon, name) for addon in users)}
        self._has_user_addons = bool(self._script_hooks) or any(_sees_flows(addon) for addon in users)


def keeps_whole_flows() -> bool:
    """Whether mitmdump writes a file of its own, which needs the bodies and frames that we would let go."""
    return bool(ctx.options.save_stream_file or ctx.options.hardump)


def rule_needs_request(flow: http.HTTPFlow) -> bool:
    """Whether one of mitmdump's rules applies. They act in the `request` hook, which is too late if it streams."""
    if ctx.options.modify_body or ctx.options.server_replay:
        return True
    mappers = [ctx.master.addons.get(name) for name in ("maplocal", "mapremote")]
    rules = [rule for mapper in mappers if mapper for rule in mapper.replacements]
    return any(
        rule.matches(flow) and re.search(getattr(rule, "regex", None) or rule.subject, flow.request.pretty_url)
        for rule in rules
    )


def _is_built_in(addon: object) -> bool:
    return type(addon).__module__.startswith(_BUILT_IN_PACKAGES)


def _has_hook(addon: object, name: str) -> bool:
    return callable(getattr(addon, name, None))


def _sees_flows(addon: object) -> bool:
    """Whether it gets flows in some other hook. It may keep them, and read their bodies later."""
    return any(_has_hook(addon, name) for name in ("requestheaders", "responseheaders", "error", "update"))
