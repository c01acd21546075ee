import io
import threading

from flowtap_addon.mcp.feed import Feed, read_records


class SlowPipe(io.BytesIO):
    """Takes nothing until it is opened."""

    def __init__(self):
        super().__init__()
        self.opened = threading.Event()

    def write(self, data):
        self.opened.wait(60)
        return super().write(data)

    def close(self):
        self.records = [(kind, sender, data) for kind, sender, _, data in read_records(io.BytesIO(self.getvalue()))]
        super().close()


def test_a_stuck_recorder_blocks_nothing_and_what_is_left_out_is_counted():
    pipe = SlowPipe()
    feed = Feed(pipe, max_backlog=200)
    feed.copy("server", b"one\ntw")
    feed.copy("server", b"o\n" + b"x" * 300)
    feed.copy("client", b"other\n")
    feed.copy("server", b"three\nfour\n")
    feed.copy("client", b"unfinished" * 30)
    pipe.opened.set()
    feed.close(60)
    assert pipe.records == [
        ("bytes", "server", b"one\ntw"),
        ("bytes", "client", b"other\n"),
        ("gap", "server", b"2"),
        ("bytes", "server", b"four\n"),
        ("gap", "client", b"1"),
    ]


def test_a_dead_recorder_raises_nothing():
    class BrokenPipe(io.BytesIO):
        def write(self, _):
            raise BrokenPipeError

    feed = Feed(BrokenPipe())
    feed.copy("client", b"one\n")
    feed.close(60)
    feed.copy("client", b"two\n")
