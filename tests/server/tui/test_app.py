import json
from contextlib import asynccontextmanager

import anyio
import pytest
from textual.events import Key
from textual.keys import _character_to_key

from flowtap.cli.ui import ui
from flowtap.tui.app import TerminalApp
from flowtap.tui.screenshot import screenshot
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.filter.terms import filter_text, term
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.message import Message, MessageKind
from flowtap_store.model.sides import Request, Response
from tests.support.flows import make_flow

pytestmark = pytest.mark.anyio

TOKEN = "tok-4f9a8b7c6d5e4f3a"


class User:
    def __init__(self, pilot):
        self.app, self.pilot, self.press = pilot.app, pilot, pilot.press

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def sees(self, *texts, without=None):
        with anyio.move_on_after(30):
            while not all(text in self.screen for text in texts) or (without and without in self.screen):
                await self.pilot.pause(0.02)
            return
        pytest.fail(f"Expected {texts} without {without}:\n{self.screen}")

    async def enters(self, key, text):
        """All at once, as a terminal delivers keys that were typed ahead."""
        self.app.post_message(Key(key, None))
        for character in text:
            self.app.post_message(Key(_character_to_key(character), character))
        self.app.post_message(Key("enter", None))
        await self.pilot.pause()


@asynccontextmanager
async def browsing(api, size=(80, 24), **options):
    async with TerminalApp(api, **options).run_test(size=size, notifications=True) as pilot:
        pilot.app.NOTIFICATION_TIMEOUT = 600
        yield User(pilot)


def call(tool):
    asked = json.dumps({"jsonrpc": "2.0", "id": 1, "params": {"name": tool, "arguments": {"path": "asked"}}})
    return Flow(
        key=tool,
        source=Source.MCP,
        started=2e9,
        duration_ms=1500,
        rpc="tools/call",
        tool=tool,
        request=Request(method="CALL", url=f"mcp://files/tools/call/{tool}", body=Body(asked.encode())),
        response=Response(status=None, body=Body(b'{"jsonrpc": "2.0", "id": 1, "result": "given"}')),
    )


async def test_arrows_inspect_http_flows_and_mcp_calls(api, save):
    frame = Message(sender="server", kind=MessageKind.TEXT, body=Body(b'{"tick": 7}'))
    save(make_flow("wss://shop.test/feed", status=101, headers={"X-App": "till"}, frames=(frame,)), call("read"))
    async with browsing(api) as user:
        await user.sees("2 of 2 flows", "CALL    ok  tools/call read", "1500ms █████▊", '"asked"', '"given"')
        await user.press("c")
        await user.sees("#2 is no HTTP request", without="Copied")
        user.app.clear_notifications()
        await user.press("up", "right")
        await user.sees("1 of 2 flows", "X-App: till", "Messages (1)")
        await user.press("right", "right", "enter")
        await user.sees("[0] ← server", '"tick": 7', without="tools/call")
        await user.press("escape", "question_mark")
        await user.sees("Follow the newest flow")
        await user.press("m", "slash", "escape")
        await user.sees(without="Follow the newest flow")


async def test_following_selects_new_flows_until_the_user_moves_up(api, save):
    async with browsing(api, follow=True) as user:
        await user.sees("0 flows · following", "Nothing is recorded yet")
        await user.press("r")
        assert "revealed" not in user.screen
        save(make_flow(), make_flow(reply="second"))
        await user.sees("2 of 2 flows · following", "second", without="Nothing is recorded")
        await user.press("up")
        save(make_flow(reply="third"))
        await user.sees("1 of 3 flows", without="following")
        await user.press("f")
        await user.sees("3 of 3 flows · following", "third")


async def test_keys_and_clicks_reach_flows_beyond_the_window(api, save):
    save(*(make_flow(f"https://shop.test/{n}/", started=n) for n in range(1, 401)))
    async with browsing(api, (140, 50)) as user:
        await user.sees("400 of 400")
        await user.press("home")
        await user.sees("1 of 400", "#1 GET")
        await user.pilot.click("LiveTable", offset=(5, 3))
        await user.sees("3 of 400")
        for page in range(1, 5):
            await user.press("pagedown")
            await user.sees(f"#{3 + 47 * page} GET", f"shop.test/{3 + 47 * page}/ ")
        await user.press("end")
        await user.sees("400 of 400")


async def test_a_wrong_filter_is_explained_and_a_mark_can_be_filtered_on(api, save):
    save(make_flow("https://shop.test/old"))
    async with browsing(api) as user:
        await user.enters("slash", "stauts:500")
        await user.sees("Did you mean 'status'?", "stauts:500")
        await user.press("escape")
        await user.sees(without="Did you mean")
        await user.enters("m", "[b]tapped")
        await user.sees("Marked", "[b]tapped", "1 of 1 flow")
        user.app.clear_notifications()
        save(make_flow("https://shop.test/new", reply={"error": "card declined"}))
        await user.enters("slash", "since:[b]tapped declined")
        await user.sees("shop.test/new", "response.body.error: card declined", without="shop.test/old")


async def test_a_filter_may_hold_slashes_and_stays_within_the_session(api, save):
    save(make_flow("https://shop.test/tools/call/read"), call("read"), call("write"))
    async with browsing(api, scope=term("source", "mcp")) as user:
        await user.enters("slash", "url:/call/read")
        await user.sees("1 of 1 flow · source:mcp · url:/call/read", "#2 CALL")
        await user.enters("slash", "host:shop.test")
        await user.sees("No flow matches")
        await user.press("escape")
        await user.sees("2 of 2 flows · source:mcp", without="No flow matches")


async def test_secrets_are_revealed_and_copied_for_one_flow_only(api, save, clipboard):
    save(*(make_flow(f"https://shop.test/{n}", headers={"Authorization": f"Bearer {TOKEN}"}) for n in "ab"))
    async with browsing(api, (140, 30)) as user:
        await user.press("right")
        await user.sees("Bearer <secret:", without=TOKEN)
        await user.press("c")
        await user.sees("Its secrets are masked")
        user.app.clear_notifications()
        await user.press("r", "c")
        await user.sees(TOKEN, "secrets revealed", "Copied #2 as curl.")
        await user.press("up")
        await user.sees("GET https://shop.test/a", "Bearer <secret:", without="secrets revealed")
    assert [command.count(TOKEN) for command in clipboard] == [0, 1]
    assert user.app.clipboard == clipboard[-1]


async def test_locked_secrets_stay_masked(api, save, configure):
    configure(secrets="locked")
    save(make_flow(f"https://shop.test/?token={TOKEN}"))
    async with browsing(api) as user:
        await user.sees("#1 GET")
        await user.press("r")
        await user.sees("Secrets are locked")
        assert TOKEN not in user.screen


async def test_captured_text_is_neither_markup_nor_an_escape(api, save):
    nasty = "[/b][@click=app.quit]\x1b[2J\u202e"
    frame = Message(sender="client", kind=MessageKind.TEXT, body=Body(nasty.encode()), event=nasty)
    parts = {"headers": {nasty: nasty}, "body": {nasty: nasty}, "reply": nasty, "frames": (frame,)}
    save(make_flow(f"https://a.test/{nasty}", error=nasty, notes=(nasty,), client=nasty, **parts))
    async with browsing(api, (200, 40)) as user:
        for title in ("#1 GET", "HTTP/1.1", "response.body", "→ client"):
            await user.sees(title, r"[/b][@click=app.quit]\u001b[2J\u202e")
            assert not {"\x1b", "\u202e"} & set(user.screen)
            await user.press("right")


async def test_a_big_body_is_cut_and_more_can_be_asked_for(api, save):
    save(make_flow(reply="lorem " * 30_000 + "FIN"))
    async with browsing(api) as user:
        await user.sees("#1 GET")
        await user.press("right", "right", "enter")
        await user.sees("response.body", without="#1 GET")
        await user.press("end")
        await user.sees("flowtap show 1 response.body")
        await user.press("plus")
        await user.sees(without="Cut here")
        await user.press("end")
        await user.sees("FIN")


def test_a_screenshot_waits_for_the_flow(api, save):
    save(make_flow(reply="first-reply"), make_flow())
    assert "first-reply" in screenshot(api, keys=["up"])


def test_the_command_fails_before_taking_the_screen(db):
    with pytest.raises(NotFoundError, match="no capture 9"):
        ui(session="9")
    with pytest.raises(UsageError, match="needs a terminal"):
        ui()


def test_the_latest_session_is_the_one_that_calls_would_list(store, monkeypatch):
    store.captures.open(Source.MCP, "files", key="session")
    store.captures.open(Source.FILE, "later.har", key="file")
    scopes = []
    monkeypatch.setattr("flowtap.tui.app.run_ui", lambda _, scope, **__: scopes.append(filter_text(scope)))
    ui(session="latest")
    ui(session="later.har")
    assert scopes == ["capture:1", "capture:later.har"]
