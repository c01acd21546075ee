"""Replies that only look like failures, and failures that do not look like them."""

import cbor2
import pytest

from tests.support.flows import make_flow

ERRORS = {"errors": [{"message": "No such user"}]}
QUERY = {"query": "query Me { me { id } }"}


@pytest.mark.parametrize(
    "flow",
    [
        make_flow("https://a.test/docs/api/graphql", reply={"title": "Errors"} | ERRORS),
        make_flow("https://a.test/saved-queries", "POST", 201, body={"name": "mine"} | QUERY, reply={"id": 4} | ERRORS),
    ],
)
def test_a_rest_reply_about_graphql_is_no_failure(flow):
    assert (flow.operation, flow.failure) == (None, None)


def test_graphql_in_cbor():
    headers = {"Content-Type": "application/cbor"}
    flow = make_flow("https://a.test/graphql", "POST", body=QUERY, reply=cbor2.dumps(ERRORS), reply_headers=headers)
    assert flow.failure == "GraphQL: No such user"


def test_a_soap_fault_with_attachments():
    fault = "<Envelope><Body><Fault><faultstring>Too big</faultstring></Fault></Body></Envelope>"
    flow = make_flow(
        method="POST",
        headers={"Content-Type": "text/xml", "SOAPAction": "Upload"},
        body="<Envelope><Body/></Envelope>",
        reply_headers={"Content-Type": 'multipart/related; type="application/xop+xml"; boundary=b'},
        reply=f"--b\r\nContent-Type: application/xop+xml\r\n\r\n{fault}\r\n--b--\r\n",
    )
    assert flow.failure == "SOAP fault: Too big"
