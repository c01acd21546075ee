"""The flows in whose URL a whole parameter is sure to be no part of a secret. Counting those needs no mask."""

from sqlalchemy import Connection, or_, select

from flowtap_store.db.buckets import is_outdated
from flowtap_store.db.database import Database
from flowtap_store.db.secrets import decode_secret
from flowtap_store.db.tables import BUCKET, SECRET
from flowtap_store.filter.filter import AllOf, Contains, Filter
from flowtap_store.filter.url_parameter import HasParameter, as_whole_parameter, may_hold_secret

_MOST_SECRETS = 50


def readable_parameter(database: Database, condition: Contains) -> Filter | None:
    """Match the flows that have the condition's text as a whole parameter, and no secret that may overlap it.

    Return None if the text is no parameter, or if each flow must be masked to tell.
    """
    parameter = as_whole_parameter(condition)
    if parameter is None:
        return None
    with database.read() as connection:
        if connection.execute(select(BUCKET.c.id).where(is_outdated()).limit(1)).first():
            return None  # An earlier version stored fewer secrets.
        secrets = _overlapping_secrets(database, connection, parameter)
    if len(secrets) > _MOST_SECRETS:
        return None
    return AllOf((parameter, *(~may_hold_secret(secret) for secret in secrets)))


def _overlapping_secrets(database: Database, connection: Connection, parameter: HasParameter) -> set[str]:
    separators = [b"&", b"?", b"%"]
    if parameter.is_only_a_name:
        separators.append(b"=")
    has_one = or_(*(database.backend.holds_bytes(SECRET.c.value, separator) for separator in separators))
    values = connection.execute(select(SECRET.c.value).where(has_one)).scalars()
    return set(filter(parameter.may_overlap, map(decode_secret, values)))
