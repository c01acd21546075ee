"""Which of mitmproxy's options could keep a request to a host from reaching it. A tunnel would get around them.

Before decrypting, we know the host and the client, and nothing of the requests. So a filter has three results here:
True for every request, False for none, and None where it depends on the request.
"""

import re

from mitmproxy import ctx, flowfilter, http
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.mode_specs import ReverseMode

from flowtap_store.model.url import join_url

# The start of a URL pattern that names a scheme and a host, such as `^https?://ads\.example\.com/`.
_NAMED_ORIGIN = re.compile(r"\^?(https?\??:)?//([\w.:-]|\\[.-])+/?(?![*+?{])")


def sample_request(context: Context) -> http.HTTPFlow:
    """Make a flow with the addresses and the Host header that requests on this TLS connection would have."""
    host, port = context.server.address or ("", 0)
    flow = http.HTTPFlow(context.client, context.server)
    headers = http.Headers(host=_origin_in_host_header(context).removeprefix("https://"))
    flow.request = http.Request(host, port, b"GET", b"https", b"", b"/", b"HTTP/1.1", headers, b"", None, 0, 0)
    return flow


def blocking_option(sample: http.HTTPFlow) -> str | None:
    """Name an option that may block, redirect or answer a request to the sample's host."""
    addons = ctx.master.addons
    for block in addons.get("blocklist").items:
        if _filter_result(block.matches, sample) is not False:
            return "block_list"
    for remote in addons.get("mapremote").replacements:
        if _mapping_may_apply(remote.matches, remote.subject, sample):
            return "map_remote"
    for local in addons.get("maplocal").replacements:
        if _mapping_may_apply(local.matches, local.regex, sample):
            return "map_local"
    if addons.get("serverplayback").flowmap:
        return "server_replay"
    return None


def _origin_in_host_header(context: Context) -> str:
    client = context.client
    host, port = context.server.address or ("", 0)
    if not isinstance(client.proxy_mode, ReverseMode):
        return join_url("https", client.sni or host, port)
    if ctx.options.keep_host_header:  # The client names the proxy.
        return join_url("https", client.sni or client.sockname[0], client.sockname[1])
    return join_url("https", host, port)


def _mapping_may_apply(flow_filter: flowfilter.TFilter, url_pattern: str, sample: http.HTTPFlow) -> bool:
    results = [_filter_result(flow_filter, sample), _url_result(re.compile(url_pattern), sample)]
    return False not in results


def _filter_result(node: object, sample: http.HTTPFlow) -> bool | None:
    """Return whether a filter matches every request to the host, or none. Return None if that depends."""
    match node:
        case flowfilter.FAnd():
            return _combine([_filter_result(part, sample) for part in node.lst], deciding=False)
        case flowfilter.FOr():
            return _combine([_filter_result(part, sample) for part in node.lst], deciding=True)
        case flowfilter.FNot():
            result = _filter_result(node.itm, sample)
            if result is None:
                return None
            return not result
        case flowfilter.FDomain() | flowfilter.FDst() | flowfilter.FSrc():
            return bool(node(sample))
        case flowfilter.FUrl():
            return _url_result(node.re, sample)
        case _:
            return None


def _combine(results: list[bool | None], *, deciding: bool) -> bool | None:
    """Evaluate an AND, which one False decides, or an OR, which one True decides."""
    if deciding in results:
        return deciding
    if None in results:
        return None
    return not deciding


def _url_result(pattern: re.Pattern[str], sample: http.HTTPFlow) -> bool | None:
    """Evaluate a URL pattern. Only one that starts with an origin can exclude a host: `ads.js` may be a path."""
    origin = _NAMED_ORIGIN.match(pattern.pattern)
    if not origin or "|" in pattern.pattern:
        return None
    if not re.search(origin[0], sample.request.pretty_url, pattern.flags):
        return False
    if origin[0] == pattern.pattern:
        return True
    return None
