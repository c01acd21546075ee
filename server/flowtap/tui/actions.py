"""The keys that act on flows: send, edit, mock, compare, annotate and export.

Each method is one conversation with the user. Questions to the API run in a thread, and raise `FlowtapError`.
"""

from asyncio import to_thread
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from textual.app import App

from flowtap.api import Traffic
from flowtap.formats.export_files import export_file
from flowtap.formats.export_masking import withheld_lines
from flowtap.formats.exporting import format_for_file
from flowtap.render.compare import render_comparison
from flowtap.render.replay import render_replay
from flowtap.render.rules import render_added, render_resumed
from flowtap.render.text import listed, one_line
from flowtap.render.transfers import render_export
from flowtap.tui.dialogs import QuestionDialog, ReportDialog
from flowtap.tui.editing import Changes, Draft, edit_text
from flowtap_store.errors import FlowtapError, RefusedError, UsageError
from flowtap_store.filter.filter import Filter
from flowtap_store.http.outbound import check_replayable
from flowtap_store.model.flow import Flow


class FlowActions:
    """Acts on flows for the user. `traffic` is masked, so no dialog and no temporary file holds a secret."""

    def __init__(self, app: App[None], traffic: Traffic) -> None:
        self._app = app
        self._traffic = traffic

    async def send(self, flow_id: int) -> None:
        """Replay a flow or, if it is paused, let it go on."""
        await self._send(await to_thread(self._traffic.flow, flow_id), Changes())

    async def edit_and_send(self, flow_id: int) -> None:
        flow = await to_thread(self._traffic.flow, flow_id)
        if not flow.paused:
            check_replayable(flow)
        draft = Draft(flow.sides[flow.paused or "request"])
        text = draft.text
        while True:
            text = self._edit(text)
            try:
                changes = draft.changes(text)
                if changes:
                    await self._send(flow, changes)
                else:
                    self._app.notify("Nothing was changed, so nothing was sent. R sends it as it is.")
                return
            except FlowtapError as error:
                if not await self._ask("Edit it again?", str(error)):
                    return

    async def abort(self, flow_id: int) -> None:
        flow = await to_thread(self._traffic.flow, flow_id)
        if not flow.paused:
            raise RefusedError(f"#{flow_id} is not paused. The filter is:paused lists those that are.")
        if await self._ask(f"Abort #{flow_id}?", "The client will get no answer."):
            resumed = await to_thread(self._traffic.resume, flow_id, abort=True)
            self._app.notify(render_resumed(resumed), markup=False)

    async def mock(self, flow_id: int, status: str) -> None:
        """Answer requests like this one with its recorded response, perhaps under another status."""
        if status and not (status.isdecimal() and len(status) == 3):
            raise UsageError("Give a status, such as 503, or nothing for the recorded one.")
        mock = await to_thread(self._traffic.mocks.add, flow=flow_id, status=int(status) if status else None)
        self._report("Mock", f"{render_added(mock)}\n`flowtap mock remove {mock.id}` ends it.")

    async def compare(self, first_id: int, second_id: int) -> None:
        comparison = await to_thread(self._traffic.compare, f"#{first_id}", f"#{second_id}")
        self._report(f"#{first_id} and #{second_id}", render_comparison(comparison))

    async def note(self, flow_id: int, text: str) -> None:
        """Add a note. `-` removes the flow's notes."""
        if text == "-":
            await to_thread(self._traffic.note, flow_id, "", replace=True)
        elif text:
            await to_thread(self._traffic.note, flow_id, text)

    async def export(self, scope: Filter, filter: str, name: str) -> None:
        try:
            path = Path(name).expanduser().absolute()
            overwrite = path.exists()
        except (OSError, RuntimeError, ValueError):
            raise UsageError("That is no usable path. Give a name such as flows.har.") from None
        format = format_for_file(path)
        if overwrite and not await self._ask("Replace it?", f"{path} exists."):
            return
        withheld: list[int] = []

        def write() -> int:
            matching = scope & self._traffic.parse_filter(filter)
            with export_file(path, overwrite=overwrite) as out:
                return self._traffic.export(matching, format.name, out, on_withheld=withheld.append)

        count = await to_thread(write)
        self._report("Export", "\n".join([render_export(count, format.name, path), *withheld_lines(withheld, format)]))

    async def _send(self, flow: Flow, changes: Changes) -> None:
        if flow.paused:
            if changes.to:
                raise RefusedError("A paused request keeps its origin. To redirect requests, add a rewrite with --to.")
            resumed = await to_thread(self._traffic.resume, flow.id, set=changes.set, remove=changes.remove)
            self._app.notify(render_resumed(resumed), markup=False)
            return
        replay = partial(self._traffic.replay, flow.id, set=changes.set, remove=changes.remove, to=changes.to)
        result = await to_thread(replay, preview=True)
        if not result.is_safe:
            lines = [one_line(f"{result.request.method} {result.request.url}", 400), *map(one_line, result.notes)]
            if result.edits:
                lines.append(f"Edited: {listed([edit.path for edit in result.edits])}")
            if not await self._ask("This may change data on the server. Send it?", "\n".join(lines)):
                return
        self._app.notify(f"Sending #{flow.id}…", timeout=1)
        self._report("Replay", render_replay(await to_thread(replay, confirm=True)))

    def _edit(self, text: str) -> str:
        # Textual takes the terminal back only if the block does not raise.
        with nullcontext() if self._app.is_headless else self._app.suspend():
            try:
                return edit_text(text)
            except FlowtapError as error:
                failure = error
        raise failure

    async def _ask(self, question: str, text: str) -> bool:
        return bool(await self._app.push_screen_wait(QuestionDialog(question, text)))

    def _report(self, title: str, text: str) -> None:
        self._app.push_screen(ReportDialog(title, text))
