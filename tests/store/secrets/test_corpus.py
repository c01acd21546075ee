"""Masking, measured on model-labelled corpora. docs/secrets.md gives the rates."""

import base64
import io
import json
import runpy
from pathlib import Path

import pytest

CASES = Path(__file__).parents[2] / "cases"


def exported_text(entry):
    """Return all the text of a HAR entry, with its base64 undone."""
    parts = [entry["request"].get("postData", {}), entry["response"]["content"], *entry.get("_webSocketMessages", ())]
    texts = [json.dumps(entry, ensure_ascii=False)]
    for part in parts:
        if part.get("encoding") == "base64" or part.get("opcode") == 2:
            texts.append(base64.b64decode(part.get("text") or part.get("data") or "").decode("latin-1"))
    return "".join(texts)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("corpus", "hidden", "readable"),
    [("secrets_corpus.py", 1, 1), ("secrets_corpus_2.py", 0.9, 0.85), ("secrets_corpus_3.py", 1, 1)],
)
def test_credentials_are_hidden_and_other_values_readable(api, tmp_path, monkeypatch, corpus, hidden, readable):
    monkeypatch.chdir(tmp_path)
    cases = runpy.run_path(CASES / corpus)["cases"]
    api.import_file("corpus.har")
    api.masked().export("", "har", exported := io.BytesIO())
    entries = json.loads(exported.getvalue())["log"]["entries"]
    views = {flow.id: json.dumps(flow.view, ensure_ascii=False) for flow in api.masked().flows()}
    wrong = {"secret": [], "plain": []}
    for case in cases:
        outputs = [views[case["id"]], exported_text(entries[case["id"] - 1])]
        is_shown = [case["value"] in output for output in outputs]
        if is_shown != [case["class"] == "plain"] * 2:
            wrong[case["class"]].append(case["kind"])
    for name, rate in (("secret", hidden), ("plain", readable)):
        total = sum(case["class"] == name for case in cases)
        assert len(wrong[name]) <= total * (1 - rate), wrong[name]
