import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtap.clients import json_syntax
from flowtap.clients.json_syntax import JsonSyntax
from flowtap.clients.toml_syntax import TomlSyntax

JSON, TOML = JsonSyntax(), TomlSyntax()
LAUNCHER = ["C:\\Program Files\\flowtap.exe", "run", "--name", 'é"', "--"]

gaps = st.sampled_from(["", " ", "\n  ", "\r\n\t", " /* ], */ ", ' // "x", }\n'])
words = st.text(max_size=6)


@st.composite
def json_entries(draw):
    def spaced(text):
        return draw(gaps) + text + draw(gaps)

    def listed(items):
        return ",".join(map(spaced, items)) + ("," if items and draw(st.booleans()) else "") + draw(gaps)

    def string():
        return json.dumps(draw(words), ensure_ascii=draw(st.booleans()))

    members = [f'"command"{spaced(":")}{string()}', '"env": {"n": 1e+5, "url": "http://a//b"}']
    if draw(st.booleans()):
        members.append(f'"args": [{listed([string() for _ in range(draw(st.integers(0, 3)))])}]')
    return spaced(f'{{"servers": {{{listed([f""""a": {{{listed(draw(st.permutations(members)))}}}"""])}}}}}')


def assert_wraps_and_unwraps(syntax, text):
    before, keys = syntax.read(text)["servers"]["a"], ("servers", "a")
    wrapped = syntax.wrap(text, keys, LAUNCHER)
    args = [*LAUNCHER[1:], before["command"], *before.get("args", [])]
    assert syntax.read(wrapped)["servers"]["a"] == before | {"command": LAUNCHER[0], "args": args}
    assert syntax.unwrap(wrapped, keys, len(LAUNCHER), keep_empty_args="args" in before) == text


@given(json_entries())
def test_unwrapping_json_is_the_exact_inverse_of_wrapping(text):
    assert_wraps_and_unwraps(JSON, text)


@given(json_entries(), st.sampled_from([("servers", "b"), ("servers", "a", "new"), ("other", "b")]))
def test_adding_to_json_only_adds_text(text, keys):
    result = JSON.add(text, keys, {"x": [1]})
    value = JSON.read(result)
    for key in keys:
        value = value[key]
    assert value == {"x": [1]}
    remaining = iter(result)
    assert all(character in remaining for character in text)


@pytest.mark.parametrize(
    "text",
    [
        '[servers.a]\ncommand = "npx"  # why\nargs = ["-y", \'x\']  # how\n',
        "[servers.a]\ncommand='C:\\bin\\x'\nargs = [\n  '-y', # yes\n  'x',\n]\n\n[servers.a.env]\nK = '1'\n",
        '[servers.a]\ncommand = "npx"\nargs = [ # first\n  "-y"\n]\n',
        '[servers.a]\ncommand = "npx"\nargs = [ ]\n',
        '[servers.a]\ncommand = "npx"\n\n# next\n[servers.b]\ncommand = "b"\n',
        '[servers.a]\ncommand = "npx"\n[other]\nx = 1\n[servers.b]\ncommand = "b"\n[servers.a.env]\nK = "1"\n',
        '[servers.a]\n  command = "npx"',
        '[servers]\na = { command = "npx", args = ["-y"] }\n',
        '[servers]\na = { command = "npx" }\n',
        'servers.a.command = "npx"\nservers.a.args = ["-y"]\nmodel = "m"\n',
        'servers.a.command = "npx"\nmodel = "m"\n',
        'note = """\n[servers.a]\ncommand = "no"\n"""\n[servers.a]\ncommand = "npx"\ngrid = [\n[1],\n]\n',
        '[[skills]]\nn = 1\n[servers.a]\ncommand = "npx"\nargs = []\n[[skills]]\nn = 2\n',
    ],
)
def test_unwrapping_toml_is_the_exact_inverse_of_wrapping(text):
    assert_wraps_and_unwraps(TOML, text)


def test_the_slow_parser_sees_little_of_a_big_plain_file(monkeypatch):
    history = [{"display": 'a "}," b'}] * 1000
    text = json.dumps({"before": history, "servers": {"b": history, "a": {"command": "npx"}}, "after": history})
    sources, parse = [], json_syntax.parse
    monkeypatch.setattr(json_syntax, "parse", lambda source: sources.append(source) or parse(source=source))
    assert_wraps_and_unwraps(JSON, text)
    assert JSON.add(text, ("new", "a"), {}) == text[:-1] + ', "new": {"a": {}}}'
    assert [source.count("display") for source in sources] == [0, 0, 0]


def test_a_new_json_member_is_laid_out_like_its_neighbours():
    text = '{\n\t"servers": {\n\t\t"a": {} // about a\n\t}\n}\n'
    expected = '{\n\t"servers": {\n\t\t"a": {}, // about a\n\t\t"b": {\n\t\t\t"x": 1\n\t\t}\n\t}\n}\n'
    assert JSON.add(text, ("servers", "b"), {"x": 1}) == expected


@pytest.mark.parametrize("text", ["[,]", '{"a": 1,,}', '{"a":,}', '{"a": 1', "{'a': 1}"])
def test_only_a_comma_after_a_value_may_trail(text):
    with pytest.raises(ValueError, match="line 1"):
        JSON.read(text)
