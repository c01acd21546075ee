"""A picture of the UI, taken without a terminal."""

import asyncio
from collections.abc import Iterable

from textual.pilot import Pilot

from flowtap.api import Traffic
from flowtap.tui.app import TerminalApp


def screenshot(
    traffic: Traffic, *, filter: str = "", keys: Iterable[str] = (), size: tuple[int, int] = (140, 30)
) -> str:
    """Return the screen as SVG, after pressing `keys`, such as `up` or `right`. `size` is in columns and lines."""

    async def take() -> str:
        app = TerminalApp(traffic, filter=filter)
        async with app.run_test(size=size) as pilot:
            await _wait_until_idle(app, pilot)
            for key in keys:
                await pilot.press(key)
                await _wait_until_idle(app, pilot)
            return app.export_screenshot()

    return asyncio.run(take())


async def _wait_until_idle(app: TerminalApp, pilot: Pilot[None]) -> None:
    await pilot.pause()
    while app.is_busy:
        await pilot.pause(0.02)
    await pilot.pause()
