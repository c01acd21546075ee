"""How to reach Charles, and where it keeps its files."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from flowtap_store.model.url import host_in_url
from flowtap_store.settings import LayeredSettings

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]

_NAME_OR_IP_ADDRESS = re.compile(r"[\w.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*")


def _bare_host(host: str) -> str:
    bare = host.strip(" []").lower()
    if not _NAME_OR_IP_ADDRESS.fullmatch(bare):
        raise ValueError("write a name or an address, without a scheme or a port")
    return bare


def _usual_config_path() -> Path:
    home = Path.home()
    if sys.platform == "darwin":
        return home / "Library/Preferences/com.xk72.charles.config"
    if sys.platform != "win32":
        return home / ".charles.config"
    installed = Path(os.environ.get("APPDATA", home)) / "Charles/charles.config"
    if installed.exists():
        return installed
    local_data = Path(os.environ.get("LOCALAPPDATA", home))
    from_windows_store = local_data.glob("Packages/XK72.Charles_*/RoamingState/charles.config")
    return next(from_windows_store, installed)


class CharlesSettings(LayeredSettings):
    """Charles's settings. They are loaded for each operation, so that a running server follows `flowtap config set`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    table = "charles"

    user: str = "admin"
    """Empty sends no credentials."""
    password: str = Field(default="123456", alias="pass", repr=False)
    proxy_host: Annotated[str, AfterValidator(_bare_host)] = "127.0.0.1"
    proxy_port: int = Field(default=8888, ge=1, le=65535)
    config_path: UserPath = Field(default_factory=_usual_config_path)
    ca_file: UserPath | None = None
    request_timeout: float = Field(default=10, gt=0, le=3600)
    max_stoptime: float = Field(default=3600, gt=0)
    manage_lifecycle: bool = False

    @property
    def has_default_login(self) -> bool:
        return self.model_fields_set.isdisjoint({"user", "password"})

    @property
    def is_configured(self) -> bool:
        """Whether the user has given any of these settings."""
        return bool(self.model_fields_set)

    @property
    def is_installed(self) -> bool:
        """Whether Charles has left its config file on this machine."""
        return os.path.exists(self.config_path)  # noqa: PTH110 (pathlib's raises for a folder that is not ours)

    @property
    def address(self) -> str:
        return f"{host_in_url(self.proxy_host)}:{self.proxy_port}"
