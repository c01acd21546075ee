"""A Chrome, Chromium or Edge with a throwaway profile, which sends its traffic to a tap and trusts it."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from flowtap_addon.launch import TapAddress
from flowtap_addon.processes import ProcessTree
from flowtap_store.errors import NotFoundError, RefusedError, UsageError
from flowtap_store.settings import settings

_PROGRAMS = ("google-chrome", "google-chrome-stable", "chromium", "chromium-browser", "microsoft-edge")
_MACOS_APPS = ("Google Chrome", "Chromium", "Microsoft Edge")
_WINDOWS_FILES = (
    "Google/Chrome/Application/chrome.exe",
    "Chromium/Application/chrome.exe",
    "Microsoft/Edge/Application/msedge.exe",
)
_PROXY_SWITCHES = ("--proxy-server", "--no-proxy-server", "--proxy-pac-url", "--proxy-auto-detect")
_SWITCHES_THAT_PRINT = ("--enable-logging", "--remote-debugging")
_SWITCHES_THAT_DRIVE = ("--remote-debugging", "--dump-dom", "--screenshot", "--print-to-pdf", "--repl")
_QUIET_SWITCHES = (
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-search-engine-choice-screen",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-client-side-phishing-detection",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-domain-reliability",
    "--disable-field-trial-config",
    "--disable-sync",
    "--password-store=basic",  # This and the next keep it out of the system's keychain.
    "--use-mock-keychain",
    "--edge-skip-compat-layer-relaunch",  # Otherwise Edge may start anew, and the process that we wait for ends.
)
_DISABLED_FEATURES = (
    "AutofillServerCommunication",
    "HttpsUpgrades",  # It would try each http:// page over HTTPS first.
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "Prewarm",  # It loads a page of the search engine.
    "Translate",
)
_PREFERENCES = {
    "alternate_error_pages": {"enabled": False},
    "credentials_enable_service": False,
    "net": {"network_prediction_options": 2},  # Load no page before it is asked for.
    "safebrowsing": {"enabled": False},
    "search": {"suggest_enabled": False},
    "signin": {"allowed": False, "allowed_on_next_startup": False},
    "translate": {"enabled": False},
}


class Browser:
    """The browser of this machine, with the user's URLs and switches.

    Raises:
        FlowtapError: There is none, or a switch would send its traffic past the tap.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        for argument in arguments:
            if argument.startswith(_PROXY_SWITCHES):
                switch = argument.partition("=")[0]
                raise UsageError(f"{switch} would bypass the tap. To go on through a proxy, set HTTPS_PROXY instead.")
        self._switches = [argument for argument in arguments if argument.startswith("-")]
        self._urls = [_with_scheme(argument) for argument in arguments if not argument.startswith("-")]
        self.program = find_browser()

    @property
    def capture_name(self) -> str:
        """`browser`, and the host of the first URL. The rest of a URL may hold a secret."""
        hosts = re.findall(r"^https?://(?:[^/?#]*@)?([^/?#]+)", "".join(self._urls[:1]))
        return " ".join(["browser", *hosts])

    @property
    def is_unattended(self) -> bool:
        """Whether it has no window, and nothing else would ever end it."""
        is_headless = any(switch.startswith("--headless") for switch in self._switches)
        return is_headless and not any(switch.startswith(_SWITCHES_THAT_DRIVE) for switch in self._switches)

    def command(self, tap: TapAddress, profile: Path) -> list[str]:
        """Return the command line. Of two equal switches the last one counts, so the user's come last."""
        features = list(_DISABLED_FEATURES)
        trusted_keys = [_key_hash(tap.ca_file)]
        lists = {"--disable-features": features, "--ignore-certificate-errors-spki-list": trusted_keys}
        switches = [
            f"--user-data-dir={profile}",
            f"--proxy-server=http://127.0.0.1:{tap.port}",
            "--proxy-bypass-list=<-loopback>",  # This removes the built-in exception for localhost.
            *_QUIET_SWITCHES,
        ]
        if sys.platform == "linux" and os.geteuid() == 0:  # Chromium refuses to start its sandbox as root.
            switches.append("--no-sandbox")
        for switch in self._switches:
            name, _, value = switch.partition("=")
            if name in lists:
                lists[name].append(value)
            else:
                switches.append(switch)
        switches += [f"{name}={','.join(values)}" for name, values in lists.items()]
        return [self.program, *switches, *(self._urls or ["about:blank"])]

    @contextmanager
    def running(self, tap: TapAddress) -> Iterator[subprocess.Popen[bytes]]:
        """Start the browser. On exit, end whatever is left of it and delete its profile.

        Raises:
            RefusedError: It cannot start, or has ended by itself with an error.
        """
        parent = _profile_parent(self.program)
        with TemporaryDirectory(prefix="flowtap-browser-", dir=parent, ignore_cleanup_errors=True) as folder:
            profile = Path(folder)
            (profile / "Default").mkdir()
            (profile / "Default" / "Preferences").write_text(json.dumps(_PREFERENCES), encoding="utf-8")
            log = profile / "stderr.log"
            process = self._start(self.command(tap, profile), log)
            tree = ProcessTree(process.pid)
            try:
                yield process
            finally:
                exit_code = process.poll()
                tree.end()
                process.wait()
                _remove_socket(profile)
            if exit_code:
                last_lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-3:]
                advice = "Without a display, add --headless. FLOWTAP_BROWSER names another browser."
                raise RefusedError(" ".join([f"{self.program} ended with code {exit_code}.", *last_lines, advice]))

    def _start(self, command: list[str], log: Path) -> subprocess.Popen[bytes]:
        """Start it with its stderr in a file, since that is full of harmless errors, unless a switch asks for it."""
        with log.open("wb") as log_file:
            prints = any(switch.startswith(_SWITCHES_THAT_PRINT) for switch in self._switches)
            stderr = None if prints else log_file
            try:
                return subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=stderr, start_new_session=True)
            except OSError as error:
                raise RefusedError(f"Cannot start {self.program}: {error.strerror}. Set FLOWTAP_BROWSER.") from None


def find_browser() -> str:
    """Return the program that FLOWTAP_BROWSER names, or else the first Chrome, Chromium or Edge.

    Raises:
        NotFoundError: There is none.
    """
    chosen = settings().browser
    if chosen:
        app = Path(chosen).expanduser()
        program = shutil.which(chosen) or shutil.which(app) or shutil.which(app / "Contents" / "MacOS" / app.stem)
        if not program:
            raise NotFoundError(f"FLOWTAP_BROWSER names {chosen}, which is no program. Give its whole path.")
        return program
    for candidate in _candidates():
        program = shutil.which(candidate)
        if program:
            return program
    raise NotFoundError("No Chrome, Chromium or Edge was found. Install one, or set FLOWTAP_BROWSER to its path.")


def _candidates() -> Iterator[str]:
    """Yield the names and places of the browsers on every system. Those of other systems do not exist."""
    yield from _PROGRAMS
    for app in _MACOS_APPS:
        for folder in (Path("/Applications"), Path.home() / "Applications"):
            yield str(folder / f"{app}.app" / "Contents" / "MacOS" / app)
    for file in _WINDOWS_FILES:
        for variable in ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA"):
            if os.environ.get(variable):
                yield str(Path(os.environ[variable], file))


def _profile_parent(program: str) -> Path | None:
    """Return where a snap's profile must be, since a snap has a /tmp of its own. None means the usual place."""
    if not program.startswith("/snap/"):
        return None
    folder = Path.home() / "snap" / Path(program).name / "common"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _remove_socket(profile: Path) -> None:
    """Remove the folder that a browser leaves outside its profile when a signal ends it."""
    with suppress(OSError):  # It has done so itself, or this is Windows.
        socket = (profile / "SingletonSocket").readlink()
        socket.unlink()
        socket.with_name("SingletonCookie").unlink()
        socket.parent.rmdir()


def _with_scheme(url: str) -> str:
    """Complete `localhost:3000`, in which a browser may take the host for a scheme."""
    if re.match(r"[\w.-]+:\d+([/?#]|$)", url):
        return f"http://{url}"
    return url


def _key_hash(ca_file: Path) -> str:
    """Return the hash by which Chromium trusts a key. mitmproxy's certificates all have the key of its CA."""
    key = x509.load_pem_x509_certificate(ca_file.read_bytes()).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return base64.b64encode(digest).decode()
