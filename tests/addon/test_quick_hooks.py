import asyncio
from types import SimpleNamespace

from mitmproxy import exceptions
from mitmproxy.addons.anticache import AntiCache
from mitmproxy.proxy.layers.http import HttpRequestHook
from mitmproxy.test import taddons, tflow

from flowtap_addon.quick_hooks import call_hooks_directly


def test_hooks_run_in_order_through_failures_and_until_a_halt():
    calls = []

    def addon(name, error=None):
        async def request(flow):
            calls.append(name)
            if error:
                raise error

        return SimpleNamespace(name=name, request=request)

    async def send():
        script = SimpleNamespace(name="script", addons=[])
        chain = [script, addon("fails", ValueError), addon("halts", exceptions.AddonHalt), addon("never")]
        with taddons.context(*chain) as context:
            call_hooks_directly(context.master.addons)
            await context.master.addons.handle_lifecycle(HttpRequestHook(tflow.tflow()))
            script.addons.append(SimpleNamespace(name="reloaded", addons=[addon("nested")]))
            await context.master.addons.handle_lifecycle(HttpRequestHook(tflow.tflow()))

    asyncio.run(send())
    assert calls == ["fails", "halts", "nested", "fails", "halts"]


def test_an_addon_that_joins_or_leaves_the_chain_is_noticed():
    async def send():
        with taddons.context() as context:
            addons, flows, stripper = context.master.addons, [], AntiCache()
            call_hooks_directly(addons)
            for change in (lambda _: None, addons.add, addons.remove):
                change(stripper)
                context.options.update_known(anticache=True)
                flows.append(tflow.tflow())
                flows[-1].request.headers["If-None-Match"] = "1"
                await addons.handle_lifecycle(HttpRequestHook(flows[-1]))
            return ["If-None-Match" in flow.request.headers for flow in flows]

    assert asyncio.run(send()) == [True, False, True]


def test_a_script_that_is_reloaded_while_an_earlier_one_waits_gets_the_hook():
    calls = []
    script = SimpleNamespace(name="script", addons=[SimpleNamespace(name="old", request=lambda _: calls.append("old"))])

    def reload():
        script.addons = [SimpleNamespace(name="new", request=lambda _: calls.append("new"))]

    async def wait(flow):
        asyncio.get_running_loop().call_soon(reload)
        await asyncio.sleep(0)

    async def send():
        loader = SimpleNamespace(name="loader", addons=[SimpleNamespace(name="slow", request=wait), script])
        with taddons.context(loader) as context:
            call_hooks_directly(context.master.addons)
            await context.master.addons.handle_lifecycle(HttpRequestHook(tflow.tflow()))

    asyncio.run(send())
    assert calls == ["new"]


def test_an_addon_that_a_hook_adds_gets_that_same_event():
    calls = []

    async def send():
        with taddons.context() as context:
            addons = context.master.addons
            added = SimpleNamespace(name="added", request=lambda _: calls.append("added"))
            addons.add(SimpleNamespace(name="adds", request=lambda _: addons.add(added)))
            call_hooks_directly(addons)
            await addons.handle_lifecycle(HttpRequestHook(tflow.tflow()))

    asyncio.run(send())
    assert calls == ["added"]
