"""WebSocket flows built in one line, and a check that masking hides a password."""

import io

from flowtap_store.model.body import Body
from flowtap_store.model.message import Message, MessageKind
from tests.support.flows import make_flow


def make_socket(*payloads, url="wss://a.test/feed", sender="client", **flow):
    """Text becomes a text frame, and bytes a binary one."""
    frames = []
    for payload in payloads:
        if isinstance(payload, str):
            frames.append(Message(sender=sender, kind=MessageKind.TEXT, body=Body(payload.encode())))
        else:
            frames.append(Message(sender=sender, kind=MessageKind.BINARY, body=Body(payload)))
    return make_flow(url, status=101, frames=tuple(frames), **flow)


def assert_hidden(api, password, folder):
    """The store's one flow shows the password raw, but neither masked nor once a masked export is imported."""
    [flow] = api.flows()
    assert password in str(flow.view)
    assert password not in str(api.masked().flow(flow.id).view)
    export = io.BytesIO()
    api.masked().export("", "har", export)
    (folder / "masked.har").write_bytes(export.getvalue())
    api.import_file(folder / "masked.har")
    [imported] = api.flows("source:file")
    assert password not in str(imported.view)
    for content in imported.contents.values():
        assert not any(password.encode(charset) in content.data for charset in ("utf-8", "utf-16-be", "utf-16-le"))
