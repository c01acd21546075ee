"""Protocols: what an exchange means. To add one, write its module and list it here."""

from flowtap_store.model.flow import Flow
from flowtap_store.model.protocol import Protocol
from flowtap_store.protocols.graphql import Graphql
from flowtap_store.protocols.grpc import Grpc
from flowtap_store.protocols.jsonrpc import JsonRpc, Mcp
from flowtap_store.protocols.llm import Llm
from flowtap_store.protocols.soap import Soap
from flowtap_store.protocols.streams import Stream

PROTOCOLS: list[Protocol] = [Mcp(), Grpc(), JsonRpc(), Graphql(), Soap(), Llm(), Stream(), Protocol()]
"""The first that accepts a flow says what it means. The last is plain HTTP."""


def protocol_for(flow: Flow) -> Protocol:
    """Return the protocol that a flow speaks."""
    return next(protocol for protocol in PROTOCOLS if protocol.accepts(flow))
