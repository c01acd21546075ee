"""A PostgreSQL URL that is safe to put on a command line."""

from sqlalchemy import make_url

_PASSWORD_PARAMETERS = ("password", "sslpassword")


def remove_passwords(location: str) -> tuple[str, bool]:
    """Return the URL without its passwords, and whether it had any. Its other parameters stay."""
    url = make_url(location)
    public = url._replace(password=None).difference_update_query(_PASSWORD_PARAMETERS)
    return public.render_as_string(), public != url
