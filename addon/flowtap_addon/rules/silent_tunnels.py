"""A tunnel that was accepted without its origin, and whose client waits for the origin to speak, as in SMTP or MySQL.

mitmproxy dials only once the client has sent something, so both would wait for ever. Like `holding`, this reaches into
its layers.
"""

from mitmproxy import http
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import CommandGenerator, NextLayer

from flowtap_addon.proxy_internals import stream_of

_SILENT_SECONDS = 1


def dial_if_client_is_silent(connect: http.HTTPFlow) -> None:
    """Connect to the origin if the client has sent nothing after a second. Call it in `http_connect`."""
    stream = stream_of(connect)
    if not stream:
        return
    handle_as_usual = stream.handle_event
    timer = commands.RequestWakeup(_SILENT_SECONDS)

    def start_timer(event: events.Event) -> CommandGenerator[None]:
        vars(stream)["handle_event"] = await_timer
        yield timer
        yield from handle_as_usual(event)

    def await_timer(event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, events.Wakeup) and event.command is timer:
            del vars(stream)["handle_event"]
            if stream._paused or not _is_silent(stream.child_layer):
                return
            vars(stream.child_layer)["_handle_event"] = dial  # That layer then queues what comes meanwhile.
        yield from handle_as_usual(event)

    def dial(_: events.Event) -> CommandGenerator[None]:
        del vars(stream.child_layer)["_handle_event"]
        yield commands.OpenConnection(stream.context.server)

    vars(stream)["handle_event"] = start_timer


def _is_silent(tunnel: object) -> bool:
    if not isinstance(tunnel, NextLayer) or tunnel.layer or tunnel.data_client():
        return False
    return tunnel.context.client.connected and not tunnel.context.server.via
