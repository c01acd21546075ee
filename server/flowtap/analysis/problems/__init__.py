"""What is wrong with some traffic. To add a kind of problem, write its check and list it in `CHECKS`."""

from dataclasses import replace

from flowtap.analysis.problems.call import CheckedCall
from flowtap.analysis.problems.check import Check
from flowtap.analysis.problems.cookie_flags import CookieFlags
from flowtap.analysis.problems.cors import Cors
from flowtap.analysis.problems.duplicates import Duplicates
from flowtap.analysis.problems.expired_credentials import ExpiredCredentials
from flowtap.analysis.problems.exposed_credentials import CredentialsInUrls, CredentialsOverHttp
from flowtap.analysis.problems.failures import FailingHosts, Failures
from flowtap.analysis.problems.hidden_failures import HiddenFailures
from flowtap.analysis.problems.mcp_calls import FloodingResults, HungCalls
from flowtap.analysis.problems.mcp_tools import ChangedTools
from flowtap.analysis.problems.n_plus_one import NPlusOne
from flowtap.analysis.problems.polling import Polling
from flowtap.analysis.problems.redirect_chains import RedirectChains, RedirectLoops
from flowtap.analysis.problems.repeated_writes import RepeatedWrites
from flowtap.analysis.problems.reporting import rank_problems
from flowtap.analysis.problems.result import Problems
from flowtap.analysis.problems.retries import Retries
from flowtap.analysis.problems.second_site import CredentialsAtSecondSite
from flowtap.analysis.problems.serial_calls import SerialCalls
from flowtap.analysis.problems.slow_servers import SlowServers
from flowtap.analysis.problems.type_changes import TypeChanges
from flowtap.analysis.problems.uncacheable import Uncacheable
from flowtap.analysis.problems.uncompressed import Uncompressed
from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap_store.db.buckets import Bucket
from flowtap_store.db.queries import Order
from flowtap_store.filter.filter import Filter

CHECKS: list[type[Check]] = [
    FailingHosts,
    Failures,
    Cors,
    HiddenFailures,
    RedirectLoops,
    HungCalls,
    CredentialsOverHttp,
    CredentialsAtSecondSite,
    RepeatedWrites,
    ChangedTools,
    CredentialsInUrls,
    ExpiredCredentials,
    Retries,
    TypeChanges,
    NPlusOne,
    FloodingResults,
    SlowServers,
    SerialCalls,
    Duplicates,
    Uncompressed,
    Polling,
    RedirectChains,
    CookieFlags,
    Uncacheable,
]
"""Among the kinds of one severity, the worst comes first."""

_SHARE_FOR_READING = 0.8
"""The rest of the time limit is for masking the problems and trying their filters."""


def find_problems(context: ReadContext, filter: str | Filter) -> Problems:
    """Give each match to every check, in one pass from the oldest on."""
    query = context.query(filter, Order.OLDEST)
    reading = replace(
        context, seconds=context.seconds_left and context.seconds_left * _SHARE_FOR_READING
    ).starting_now()
    scan = query.scan(seconds=reading.seconds_left)
    checks = [check(reading) for check in CHECKS]
    buckets = query.buckets()
    flows = altered = replayed = unanswered = unread = 0
    for entry, flow in scan:
        if flow.replayed:
            replayed += 1
            continue
        bucket = buckets.get(entry.bucket_id)
        if bucket is None or bucket.pending != flow.pending:  # A tap has saved it since the buckets were read.
            bucket = Bucket.of(flow, flow.capture)
        call = CheckedCall(flow, bucket)
        for check in checks:
            check.add(call)
        flows += 1
        altered += not (call.has_real_answer and call.has_real_timing)
        unanswered += flow.pending and not flow.response and not call.is_mcp
        unread += call.is_unread
    for check in checks:
        check.finish()

    coverage = None
    if scan.timed_out or any(check.ran_out_of_time for check in checks):
        coverage = Coverage(scan.examined, query.count())
    asked = filter if isinstance(filter, str) else ""
    rest = replace(context, seconds=context.seconds and context.seconds * (1 - _SHARE_FOR_READING))
    problems, omitted = rank_problems(rest, checks, asked)
    return Problems(
        problems=problems,
        omitted=omitted,
        flows=flows,
        checked=list(dict.fromkeys(check.subject for check in checks)),
        altered=altered,
        replayed=replayed,
        unanswered=unanswered,
        unread=unread,
        coverage=coverage,
        unsearched=scan.unsearched,
    )
