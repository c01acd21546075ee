"""Turning the traffic of tests and of their fixtures into the masked flows of a recording."""

import hashlib
import itertools
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import override

from flowtap.formats.export_masking import name_paths, opaque_paths, replace_bodies
from flowtap.testing.owners import Owner
from flowtap.testing.recording_file import FixtureRun, recorded_by, save_flows
from flowtap_addon.rules.matching.strict import is_no_value
from flowtap_store.db.secrets import StoredSecrets
from flowtap_store.db.store import Store
from flowtap_store.filter.attributes import ID
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Response
from flowtap_store.model.text import utf8
from flowtap_store.model.url import DEFAULT_PORTS
from flowtap_store.secrets.discovery import flow_secrets, scannable_text
from flowtap_store.secrets.known_values import MIN_LENGTH
from flowtap_store.secrets.masking import Mask
from flowtap_store.secrets.vault import WIDESPREAD_LENGTH, Vault

_TEST_LABEL_START = "<secret:000000"


def label_key(flow: Flow, label: str) -> Hashable:
    """Identify a label in a recording. Each test numbers its own from 1, and a fixture's are the same everywhere."""
    if label.startswith(_TEST_LABEL_START):
        return recorded_by(flow), label
    return label


class _NumberingVault(Vault):
    """Numbers its labels. Hashes would change with each recording, or could be guessed if their key were fixed."""

    def __init__(self, store: Store) -> None:
        super().__init__(StoredSecrets(store.database, store.flows))
        self._label_start = _TEST_LABEL_START
        self._labels: dict[str, str] = {}
        self._inherited: dict[str, str] = {}
        self.known_secrets: set[str] = set()
        self.opaque_bodies: list[str] = []
        """Names the bodies that were kept although they cannot be decoded."""

    def mask(
        self, flows: list[Flow], label_start: str, labels: dict[str, str], inherited: dict[str, str]
    ) -> list[Flow]:
        """Mask one owner's flows. A secret keeps the label that it has in `inherited`. `labels` gains the new ones."""
        self._label_start = label_start
        self._labels = labels
        self._inherited = inherited
        return [self._with_opaque_bodies(flow, Mask(self, flow).flow()) for flow in flows]

    def _with_opaque_bodies(self, raw: Flow, masked: Flow) -> Flow:
        """Keep the bodies that cannot be decoded, since playback needs them. Star the known secrets, and name them."""
        paths = opaque_paths(raw)
        if not paths:
            return masked
        masked_contents = masked.contents
        raw_contents = raw.contents
        bodies = {}
        for path in paths:
            body = masked_contents[path].body
            if not body.is_recorded:  # Masking withheld it.
                body = raw_contents[path].body
            bodies[path] = replace(body, data=_with_stars(body.data, self.known_secrets))
        self.opaque_bodies.append(f"{name_paths(paths)} of {masked.method} {masked.request.path}")
        note = f"Kept with only known secrets starred, as masking cannot decode it: {name_paths(paths)}."
        return replace_bodies(masked, bodies, note)

    @override
    def label(self, secret: str) -> str:
        if is_no_value(secret):  # It is no secret, and in playback a label would not match it.
            return secret
        if secret not in self._labels:
            self._labels[secret] = self._inherited.get(secret) or f"{self._label_start}{len(self._labels) + 1:06d}>"
        return self._labels[secret]


class RecordingWriter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._vault = _NumberingVault(store)

    def take_notices(self) -> list[str]:
        """Return what the user should know of the recordings that were saved since the last call."""
        bodies = list(dict.fromkeys(self._vault.opaque_bodies))
        self._vault.opaque_bodies.clear()
        if not bodies:
            return []
        advice = "Only known secrets are starred in them, so check them before you commit the recording"
        return [f"flowtap recorded bodies that it cannot decode. {advice}: {'; '.join(bodies)}"]

    def save_test(self, test: Owner, path: Path) -> None:
        """Save a test's flows, and those that its fixtures have so far.

        Raises:
            FlowtapError: The file cannot be written.
        """
        test.path = path
        for fixture in test.fixtures:
            fixture.recorded_tests.append(test)
        self._save([test], path)

    def save_fixture(self, fixture: Owner) -> None:
        """Save a fixture's flows, teardown included, in the file of each test that was recorded with it.

        Its tests are saved again too. A later one may have shown that a value from the fixture is a secret.

        Raises:
            FlowtapError: A file cannot be written.
        """
        if not fixture.has_flows:
            return
        tests_by_path: dict[Path, list[Owner]] = {}
        for test in fixture.recorded_tests:
            assert test.path, "it was saved"
            tests_by_path.setdefault(test.path, []).append(test)
        for path, tests in tests_by_path.items():
            self._save(tests, path)

    def _save(self, tests: list[Owner], path: Path) -> None:
        used = itertools.chain.from_iterable(test.fixtures for test in tests)
        fixtures = [fixture for fixture in dict.fromkeys(used) if fixture.has_flows]
        setups = {fixture: self._load(fixture.setup_ranges) for fixture in fixtures}
        teardowns = {fixture: self._load(fixture.teardown_ranges) for fixture in fixtures}
        own_flows = {test: self._load(test.id_ranges) for test in tests}
        self._learn_secrets(itertools.chain(*setups.values(), *own_flows.values(), *teardowns.values()))

        runs: dict[Owner, FixtureRun] = {}
        masked_tests = {}
        for test in tests:
            inherited: dict[str, str] = {}
            for fixture in test.fixtures:
                if fixture in setups and fixture not in runs:
                    runs[fixture] = self._masked_run(fixture, setups[fixture], teardowns[fixture], inherited, path)
                inherited = fixture.labels | inherited
            masked_tests[test.name] = self._vault.mask(own_flows[test], _TEST_LABEL_START, {}, inherited)
        save_flows(path, masked_tests, list(runs.values()))

    def _masked_run(
        self, fixture: Owner, setup: list[Flow], teardown: list[Flow], inherited: dict[str, str], path: Path
    ) -> FixtureRun:
        label_start = f"<secret:f{hashlib.sha256(ascii(fixture.name).encode()).hexdigest()[:5]}"
        return FixtureRun(
            name=fixture.name,
            id=fixture.run_id,
            setup=self._vault.mask(setup, label_start, fixture.labels, inherited),
            teardown=self._vault.mask(teardown, label_start, fixture.labels, inherited),
            tests=list(dict.fromkeys(test.name for test in fixture.recorded_tests if test.path == path)),
            test_count=fixture.test_count,
        )

    def _load(self, id_ranges: list[range]) -> list[Flow]:
        flows: list[Flow] = []
        for ids in id_ranges:
            if ids:
                flows += self._store.flows(ID.between(ids[0], ids[-1]))
        return [_as_the_client_saw_it(_as_the_origin_saw_it(flow)) for flow in flows if _is_from_origin(flow)]

    def _learn_secrets(self, flows: Iterable[Flow]) -> None:
        """Have each secret of these flows masked in all of them, also one from a body. Answers mask less."""
        flows = list(flows)
        self._store.decoded_flows.learn()
        self._vault.catch_up()
        secrets: set[str] = set()
        for flow in flows:
            secrets.update(flow_secrets(flow))
        self._vault.known_secrets = secrets
        for secret in secrets:
            if len(secret) >= WIDESPREAD_LENGTH or _is_short_token(secret, flows):
                self._vault.widespread.add(secret)


def _with_stars(data: bytes, secrets: set[str]) -> bytes:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= MIN_LENGTH:
            data = data.replace(utf8(secret), b"*" * len(utf8(secret)))
    return data


def _is_short_token(secret: str, flows: list[Flow]) -> bool:
    """Whether a server handed this secret out. It then needs its label in both the response and the later requests."""
    if len(secret) < MIN_LENGTH or secret.isalpha():
        return False
    for flow in flows:
        request = flow.request
        if any(secret in text for text in (flow.url, str(request.headers), scannable_text(request.content))):
            return False
        if flow.response and secret in scannable_text(flow.response.content):
            return True
    return False


def _is_from_origin(flow: Flow) -> bool:
    """Whether the origin answered. A mock's flow is not recorded, since the mock will answer again."""
    is_http = flow.request.scheme in DEFAULT_PORTS and flow.method != "CONNECT"
    return is_http and (flow.only_delayed or not flow.mocked)


def _as_the_origin_saw_it(flow: Flow) -> Flow:
    """Undo a rewrite's changes to the response, and leave its originals out. In playback, the rule applies again."""
    if not flow.original:
        return flow
    return replace(flow.original, request=flow.request)


def _as_the_client_saw_it(flow: Flow) -> Flow:
    """Add the 502 with which mitmproxy answers when the origin does not. The stored flow lacks it."""
    if flow.response or not flow.error or flow.error_kind is ErrorKind.CLIENT_LEFT:
        return flow
    return replace(flow, response=Response(status=502, reason="Bad Gateway"), error=None, error_kind=None)
