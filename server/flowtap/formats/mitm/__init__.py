"""The flow dumps of mitmproxy. These modules import mitmproxy, which is slow to load."""
