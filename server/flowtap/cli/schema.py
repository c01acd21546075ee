"""The commands for protobuf schemas."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from flowtap.cli.options import AsJson, Db, open_traffic
from flowtap.cli.output import print_result
from flowtap.render.text import one_line
from flowtap_store.filter.ranges import read_integer
from flowtap_store.units import counted

if TYPE_CHECKING:
    from flowtap.analysis.protobuf_schemas import ProtobufSchema

_LISTED_SERVICES = 5

commands = Typer()
schema = Typer(no_args_is_help=True)
commands.add_typer(schema, name="schema", help="Give protobuf fields their names, in earlier flows too.")


@schema.command()
def add(
    file: Annotated[Path, Argument(help="A .proto file, or a descriptor set.")],
    filter: Annotated[str | None, Option(help="Apply it only to these flows.")] = None,
    request: Annotated[str | None, Option(metavar="TYPE", help="The message type of their requests.")] = None,
    response: Annotated[str | None, Option(metavar="TYPE", help="The message type of their responses.")] = None,
    include: Annotated[
        list[Path] | None, Option("--include", "-I", metavar="FOLDER", help="Look for imports here too.")
    ] = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Add a schema. Example: flowtap schema add ride.proto --filter path:/quote --response ride.v1.Quote"""
    with open_traffic(db) as traffic:
        added = traffic.schemas.add(file, filter=filter, request=request, response=response, include=include or ())
    print_result(added, f"Added {_line(added)}", as_json=as_json)


@schema.command()
def reflect(
    id: Annotated[str, Argument(help="A gRPC flow. Its headers are sent again, to its own origin.")],
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Ask a flow's origin for the schema, by server reflection. Example: flowtap schema reflect 12"""
    with open_traffic(db) as traffic:
        added = traffic.schemas.reflect(read_integer(id))
    print_result(added, f"Added {_line(added)}", as_json=as_json)


@schema.command("list")
def list_schemas(db: Db = None, as_json: AsJson = False) -> None:
    """List the schemas. Where several apply to a flow, the last counts."""
    with open_traffic(db) as traffic:
        schemas = traffic.schemas.all()
    print_result(schemas, "\n".join(map(_line, schemas)) or "No schemas.", as_json=as_json)


@schema.command("remove")
def remove_schema(
    id: Annotated[str, Argument(help="The schema's id.")], db: Db = None, as_json: AsJson = False
) -> None:
    """Remove a schema. Example: flowtap schema remove 2"""
    with open_traffic(db) as traffic:
        removed = traffic.schemas.remove(read_integer(id))
    print_result(removed, f"Removed schema {removed.id} ({one_line(removed.name)}).", as_json=as_json)


def _line(schema: "ProtobufSchema") -> str:
    """Say in one line what a schema applies to."""
    uses = []
    if schema.request:
        uses.append(f"requests are {schema.request}")
    if schema.response:
        uses.append(f"responses are {schema.response}")
    if schema.methods and not uses:
        services = list(dict.fromkeys(method.partition("/")[0] for method in schema.methods))
        if len(services) > _LISTED_SERVICES:
            services[_LISTED_SERVICES:] = ["…"]
        uses.append(f"{counted(len(schema.methods), 'method')} of {', '.join(services)}")
    text = ", ".join(uses)
    if not uses:
        text = "no service, so only for bodies whose Content-Type names a type. For others, give --filter and a type"
    if schema.filter:
        text += f", in flows that match {schema.filter}"
    return one_line(f"schema {schema.id} ({schema.name}): {text}", 500)
