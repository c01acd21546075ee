"""Making mitmproxy's hooks cheap, which pays for much of the recording.

For every event, mitmproxy asks each of its forty addons for the hook. For each that has it, it sets up an error
handler, a coroutine and two generators, and lists the event's arguments anew.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from inspect import isawaitable
from typing import Any

from mitmproxy import addonmanager, exceptions, hooks
from mitmproxy.addons import script

type _Hook = Callable[..., Any]


def call_hooks_directly(manager: addonmanager.AddonManager) -> None:
    """Make the manager call the same hooks in the same order, with less work around them."""
    vars(manager)["trigger_event"] = _Dispatcher(manager).trigger_event


class _Dispatcher:
    def __init__(self, manager: addonmanager.AddonManager) -> None:
        self._manager = manager
        self._chain: list[object] = []
        self._addons_by_hook: dict[str, list[object]] = {}
        self._fixed_hooks: dict[tuple[int, str], tuple[object, list[_Hook]]] = {}
        """By an addon's `id` and a hook's name. The addon is kept too, so that no other gets its id."""

    async def trigger_event(self, event: hooks.Hook) -> None:
        name = event.name
        arguments = event.args()
        # This is read last, so it holds the addons that join the chain during the event.
        newcomers = itertools.islice(self._manager.chain, len(self._manager.chain), None)
        for addon in itertools.chain(self._addons_to_ask(name), newcomers):
            try:
                for hook in self._hooks_in(addon, name):
                    result = hook(*arguments)
                    if result is not None and isawaitable(result):
                        await result
            except exceptions.AddonHalt:
                return
            except Exception:
                with addonmanager.safecall():  # It logs the error, or passes it on.
                    raise

    def _addons_to_ask(self, name: str) -> list[object]:
        """Return the addons of the chain that have the hook, or may gain it."""
        if self._chain != self._manager.chain:
            self._chain = list(self._manager.chain)
            self._addons_by_hook = {}
            self._fixed_hooks = {}
        if name not in self._addons_by_hook:
            self._addons_by_hook[name] = [
                addon for addon in self._chain if not _is_fixed(addon) or self._hooks_in(addon, name)
            ]
        return self._addons_by_hook[name]

    def _hooks_in(self, addon: object, name: str) -> Iterable[_Hook]:
        """Return the hook of an addon, and those of the addons inside it. For a fixed addon, it is a list."""
        known = self._fixed_hooks.get((id(addon), name))
        if known:
            return known[1]
        if not _is_fixed(addon):
            return self._find_hooks(addon, name)
        found = list(self._find_hooks(addon, name))
        self._fixed_hooks[id(addon), name] = (addon, found)
        return found

    def _find_hooks(self, addon: object, name: str) -> Iterator[_Hook]:
        """Look up each hook when its turn comes: a script may be reloaded while an earlier hook waits."""
        hook = getattr(addon, name, None)
        if callable(hook):  # A script may have imported a module of that name.
            yield hook
        for inner in getattr(addon, "addons", ()):
            yield from self._hooks_in(inner, name)


def _is_fixed(addon: object) -> bool:
    """Whether an addon keeps its hooks. Ours and mitmproxy's do, but users' scripts change as they run."""
    module = type(addon).__module__
    return module.startswith(("flowtap_addon.", "mitmproxy.")) and module != script.__name__
