"""Who may use the tap. mitmdump listens on every interface, and binds before a script can change that."""

import logging
from collections.abc import Callable, Sequence
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from mitmproxy import addonmanager, connection, ctx, exceptions

logger = logging.getLogger(__name__)

_MAX_REPORTED_CLIENTS = 20


class ClientAllowlist:
    """A mitmproxy addon that refuses every client but this machine and the allowed networks."""

    def __init__(self, describe: Callable[..., None]) -> None:
        self._describe = describe
        self._networks: list[IPv4Network | IPv6Network] = []
        self._refused: list[str] = []

    def load(self, loader: addonmanager.Loader) -> None:
        loader.add_option(
            "flowtap_allow", Sequence[str], [], "Networks, besides this machine, that may use the tap: 192.168.1.0/24."
        )

    def configure(self, updated: set[str]) -> None:
        if "flowtap_allow" not in updated:
            return
        networks: list[IPv4Network | IPv6Network] = []
        try:
            for value in ctx.options.flowtap_allow:
                networks += [ip_network(name.strip(), strict=False) for name in value.split(",")]
        except ValueError as error:
            raise exceptions.OptionsError(f"flowtap_allow: {error}. Write it like 192.168.1.0/24.") from None
        self._networks = networks

    def client_connected(self, client: connection.Client) -> None:
        address = ip_address(client.peername[0].partition("%")[0])  # An IPv6 address may end in %INTERFACE.
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        if address.is_loopback or any(address in network for network in self._networks):
            return
        client.error = "Refused by flowtap: not a loopback client."
        if str(address) not in self._refused:
            self._refused = [*self._refused, str(address)][-_MAX_REPORTED_CLIENTS:]
            self._describe(refused_clients=self._refused)
            logger.warning(
                f"flowtap refused {address}, which is not this machine. To allow it, use "
                f"`flowtap tap --allow {address}` or `mitmdump --set flowtap_allow={address}`."
            )
