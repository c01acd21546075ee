"""What an answer may be missing, beyond what its own search reports."""

from collections import Counter
from collections.abc import Sequence

from flowtap.analysis.evidence.calls import flow_id_in
from flowtap.analysis.ignored_flows import ignored_caveats
from flowtap.analysis.read_context import ReadContext
from flowtap_store.db.store import Store
from flowtap_store.decoders import decoder_caveats
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import AttributeCondition, Filter, Term, any_of
from flowtap_store.filter.text_search import text_searches
from flowtap_store.folders import second_store_notes
from flowtap_store.model.flow import Source
from flowtap_store.units import counted, first_few

_KNOWN_OF_A_TUNNEL = (
    attributes.ID,
    attributes.CAPTURE_ID,
    attributes.TWIN_CAPTURE_ID,
    attributes.SOURCE,
    attributes.CLIENT,
    attributes.HOST,
)
"""What the requests in a tunnel share with it. Any other condition may hold for them."""
_HOSTS_NAMED = 3
SECRETS_NOT_SEARCHED = "Secrets were not searched: they match only by their whole value or their label."
_KEYS_THAT_MISS_SECRETS = ("url", "json")
_HEADERS_WITH_SECRETS = {"authorization", "cookie", "set-cookie", "x-api-key"}


def answer_caveats(context: ReadContext, filters: Sequence[str | Filter], of_sources: list[str]) -> list[str]:
    """Return every caveat of an answer to these filters. `of_sources` are those that only a source can tell."""
    parsed = [context.store.parse(filter) for filter in filters if flow_id_in(filter) is None]
    return [
        *empty_search_caveats(context, parsed),
        *store_caveats(context.store),
        *of_sources,
        *decoded_caveats(context),
        *ignored_caveats(context, parsed),
        *undecrypted_caveats(context, parsed),
    ]


def store_caveats(store: Store) -> list[str]:
    """Return what may be missing from any answer about this store."""
    caveats = decoder_caveats()
    dropped = store.captures.dropped()
    if dropped:
        caveats.append(f"{counted(dropped, 'flow')} passed unrecorded; see status.")
    outdated = store.derivation.count_outdated()
    if outdated:
        caveats.append(
            f"{counted(outdated, 'flow')} from an earlier flowtap may be classified in its way, until questions have "
            "had the time and the right to update the store."
        )
    return caveats + second_store_notes(store.database.path) + _unfinished_imports(store)


def _unfinished_imports(store: Store) -> list[str]:
    """Name the imports that were cancelled or killed, or still run. Only a finished one has a count."""
    files = [capture for capture in store.captures.all() if capture.source == Source.FILE]
    unfinished = [file for file in files if file.details.get("incomplete") and file.details.get("flows") is None]
    if not unfinished:
        return []
    ids = ",".join(str(capture.id) for capture in unfinished)
    return [f"The import of capture:{ids} has not finished, so flows are missing. If it stopped, import again."]


def empty_search_caveats(context: ReadContext, filters: Sequence[Filter]) -> list[str]:
    """Say that secrets were not searched, if a masked search has just found nothing."""
    if any(_is_empty_search(context, filter) for filter in filters):
        return [SECRETS_NOT_SEARCHED]
    return []


def _is_empty_search(context: ReadContext, filter: Filter) -> bool:
    """Whether the filter looks for text that may be in a secret, and found nothing when it last ran."""
    terms = [term for term in filter.terms() if not term.is_negated]
    searches = len(text_searches(filter)) - sum(map(_names_a_header, terms))
    if searches <= 0 and not any(term.key in _KEYS_THAT_MISS_SECRETS for term in terms):
        return False
    for query in reversed(context.recent_queries.copy()):
        if query.filter == filter:
            has_matches = query.has_scanned_a_match.is_set() if query.needs_scan else query.count()
            return query.guarded is not None and not has_matches
    return False


def _names_a_header(term: Term) -> bool:
    """Whether the term only asks for a header that carries secrets. Its name is never part of one."""
    names = {value.text.lower().rstrip(": ") for value in term.values}
    return (term.key or "").endswith("header") and names <= _HEADERS_WITH_SECRETS


def decoded_caveats(context: ReadContext) -> list[str]:
    """Say what the store does not know of the bodies that users' decoders read."""
    decoded = context.store.decoded_flows
    caveats = []
    if decoded.is_behind or decoded.has_unsaved_classes:
        caveats.append(
            "Error counts, is:error, operation: and endpoints may miss what a decoder reads, until questions have "
            "had the time and the right to update the store."
        )
    if decoded.is_behind and context.masked:
        caveats.append("A secret in a body that is not decoded yet may show unmasked where another flow repeats it.")
    return caveats


def undecrypted_caveats(context: ReadContext, filters: Sequence[Filter]) -> list[str]:
    """Name the hosts whose tunnels may have carried requests that match one of the filters."""
    about_requests = [filter for filter in filters if not _asks_for_tunnels(filter)]
    tunnels = attributes.UNDECRYPTED.is_true() & any_of(map(_may_carry_matches, about_requests))
    query = context.query(tunnels)
    hosts = Counter[str]()
    if query.needs_scan:
        hosts.update(attributes.HOST.read(flow) for _, flow in query.scan(seconds=context.seconds_left))
    else:
        for tally in query.tallies(by_path=False):
            hosts[tally.bucket.host] += len(tally.durations)
    if not hosts:
        return []
    commonest_first = [host for host, _ in hosts.most_common()]
    named = first_few(commonest_first, _HOSTS_NAMED, context.mask().text, noun="host")
    connections = counted(hosts.total(), "connection")
    return [f"Not decrypted, so their requests are missing here: {connections} to {named} (is:undecrypted)."]


def _may_carry_matches(filter: Filter) -> Filter:
    """Match the tunnels in which a request could match. One that is still open may be older than its requests."""
    is_open = attributes.PENDING.is_true() & filter.relaxed_to(_KNOWN_OF_A_TUNNEL)
    return is_open | filter.relaxed_to([*_KNOWN_OF_A_TUNNEL, attributes.STARTED])


def _asks_for_tunnels(filter: Filter) -> bool:
    return any(
        isinstance(condition, AttributeCondition) and condition.attribute == attributes.UNDECRYPTED and not is_negated
        for condition, is_negated in filter.conditions()
    )
