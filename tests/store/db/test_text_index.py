"""The text index changes no result, whatever state it is in."""

import gzip
import json
import random
from dataclasses import replace

import msgpack
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from sqlalchemy import delete, func, select, update

import flowtap
from flowtap_store import codecs
from flowtap_store.db import queries, scanning
from flowtap_store.db.tables import INDEX_PIECE, INDEX_SEGMENT, META
from flowtap_store.db.text_index import bits, building, candidates, needles, segments, unindexed
from flowtap_store.db.text_index.bits import PAGE_COUNT
from flowtap_store.db.text_index.building import build_index
from flowtap_store.db.text_index.texts import TextKind
from flowtap_store.decoders.configuring import add_decoder
from flowtap_store.filter.parser import quote
from flowtap_store.filter.secret_guard import SecretGuard
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.codec import Codec
from flowtap_store.secrets import vault
from tests.support.flows import make_flow
from tests.support.frames import make_socket

WORDS = [
    *("Voucher-7Q4Z", "3fa85f64b3fc", "7731904482", "Köln-Süd", "STRAßE 12", "支付成功", "ΟΔΥΣΣΕΥΣ", "Привет мир"),
    *('say "hello"', "a/b/c/d/e", "two\nlines", "x&y=z+1 100%", "\u212aelvin \u017fcale", "<b>bold</b>", "tab\tbed"),
]
TOKEN = "f3A9xQ27LmZ08bKd41TtVv65"


def streamed(text):
    deltas = ({"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": c}}]} for c in text)
    return make_flow(
        "https://api.openai.com/v1/chat/completions",
        "POST",
        body={"model": "m", "messages": [], "stream": True},
        reply_headers={"Content-Type": "text/event-stream"},
        reply="".join(f"event: tick\ndata: {json.dumps(delta)}\n\n" for delta in deltas),
    )


def typed(content_type, reply, **headers):
    return make_flow(reply_headers={"Content-Type": content_type, **headers}, reply=reply)


def escaped(text):
    return "".join(f"%{byte:02X}" for byte in text.encode())


SPELLINGS = [
    lambda text: make_flow(reply={"name": text, "nested": json.dumps({"name": text})}),
    lambda text: make_flow(method="POST", body=json.dumps([text], ensure_ascii=False)),
    lambda text: make_flow(f"https://shop.test/{escaped(text)}?q={escaped(text)}&page=7"),
    lambda text: make_flow(headers={"X-Note": text, "Authorization": f"Bearer {TOKEN}"}),
    lambda text: make_flow(notes=(text,)),
    lambda text: make_flow(status=None, error=text),
    lambda text: make_flow(reply=text, pending=True),
    lambda text: make_flow(reply=Body(text.encode(), BodyState.CUT, wire_size=999)),
    lambda text: make_flow(body=Body.unrecorded(9), reply=text),
    lambda text: make_socket(json.dumps({"text": text})),
    lambda text: typed("application/x-www-form-urlencoded", f"a={escaped(text)}"),
    lambda text: typed("text/plain; charset=utf-16", text.encode("utf-16")),
    lambda text: typed("text/xml", "<a>" + "".join(f"&#{ord(c)};" for c in text) + "</a>"),
    lambda text: typed("application/msgpack", msgpack.packb({"text": text, "number": 7731904482})),
    lambda text: typed("image/png", b"\x89PNG\0\xff" + text.encode() + b"\xfe\0"),
    lambda text: typed("text/plain", gzip.compress(text.encode()), **{"Content-Encoding": "gzip"}),
    lambda text: typed("application/json", gzip.compress(json.dumps([text]).encode()), **{"content-encoding": "gzip"}),
    lambda text: typed("application/json", json.dumps([text]).encode("utf-16-le")),
    lambda text: typed("application/json", '["' + "".join(f"\\u{ord(c):04X}" for c in text) + '"]'),
    lambda text: typed("text/javascript", f"show({text})"),
    lambda text: typed("text/plain", text, **{"Content-Encoding": "unheard-of"}),
    lambda text: make_flow(reply=Body(f"a={escaped(text)}".encode(), content_type="application/x-www-form-urlencoded")),
    streamed,
]
REGEXES = [r"^köln", r"\Atwo", r"lines\z", r"(?-i)Voucher", r"\d{10}", r"kelvin\sscale", r"^$", r"a.*e", r"\bbed$"]


def random_flows(chance, count):
    spellings = (SPELLINGS * count)[:count]
    return [spell(" ".join(chance.sample(WORDS, chance.randint(1, 2)))) for spell in spellings]


def random_filter(chance):
    def value():
        if chance.random() < 0.2:
            return f'~"{chance.choice(REGEXES)}"'
        word = chance.choice([*WORDS, TOKEN, "kelvin scale", "tick", "nowhere"]).replace("\n", "")
        start = chance.choice([0, 0, 1, 2])
        return quote(chance.choice([str, str.upper, str.lower])(word[start : start + chance.choice([2, 5, 30, 30])]))

    def term():
        key = chance.choice(["", "", "", "body:", "body:", "request.body:", "header:", "message:", "url:"])
        return chance.choice(["", "", "", "-"]) + key + ",".join(value() for _ in range(chance.choice([1, 1, 2])))

    return " ".join([term(), *chance.choice([[], [], [term()], ["method:GET"]])])


def answer(traffic, filter, sort="newest"):
    query = traffic._context.query(filter, queries.Order(sort))
    scan = query.scan()
    return [entry.id for entry, _ in scan], scan.unsearched


def counted_answer(traffic, filter, sort="newest"):
    """Answer as a listing does, which loads no flow that is known to match."""
    scan = traffic._context.query(filter, queries.Order(sort)).scan()
    return [entry.id for entry, _ in scan.all_matches()], scan.unsearched


@pytest.fixture
def turn_shortcuts_off(monkeypatch):
    """A function after which every flow is loaded and tested."""

    def turn_off():
        monkeypatch.setattr(needles, "_needles_in", lambda filter: [])
        monkeypatch.setattr(SecretGuard, "_is_shown_in_body", lambda *_: False)

    return turn_off


@pytest.fixture(autouse=True)
def small_segments(monkeypatch, configure):
    configure(index=True)
    monkeypatch.setattr(building, "SEGMENT_FLOWS", 20)
    monkeypatch.setattr(building, "_BLOCK_BYTES", 200)


@pytest.fixture
def requests_to_build(store, monkeypatch):
    """The damaged segments that each start of the builder was given. No process starts."""
    started = []
    monkeypatch.setattr(store.database.index_builder, "start", lambda damaged: started.append(set(damaged)))
    return started


@pytest.fixture
def loaded(monkeypatch):
    """The ids of the flows that scans have loaded."""
    ids = []
    load_flows = scanning.load_flows

    def load_and_note(connection, wanted):
        ids.extend(wanted)
        return load_flows(connection, wanted)

    monkeypatch.setattr(scanning, "load_flows", load_and_note)
    return ids


@pytest.fixture
def haystack(save, store):
    """Thirty indexed flows. Its value is the id of the one that has the voucher."""
    save(*(make_flow(f"https://shop.test/?n={n}", reply={"code": f"item-{n}"}) for n in range(29)))
    [wanted] = save(make_flow("https://shop.test/?n=special", reply={"code": "VOUCHER-7Q4Z"}))
    build_index(store.database)
    return wanted


@pytest.mark.parametrize("seed", range(3))
def test_indexed_and_scanned_results_are_equal(api, save, store, configure, monkeypatch, turn_shortcuts_off, seed):
    chance = random.Random(seed)
    flows = random_flows(chance, len(SPELLINGS) + 10)
    save(*flows)
    build_index(store.database)
    save(
        *(replace(new, key=old.key) for old, new in zip(chance.sample(flows, 3), random_flows(chance, 3), strict=True))
    )
    if seed == 1:
        monkeypatch.setattr(candidates, "_LONGEST_SHORTLIST", 2)  # Segments are then read as the scan meets them.
    traffic = api.masked(reveal=seed != 2)
    questions = [(random_filter(chance), chance.choice(["newest", "oldest", "size"])) for _ in range(25)]
    indexed = [counted_answer(traffic, *question) for question in questions]
    configure(index=False)
    assert indexed == [counted_answer(traffic, *question) for question in questions]
    turn_shortcuts_off()
    assert indexed == [answer(traffic, *question) for question in questions]
    assert sum(bool(ids) for ids, _ in indexed) > 6


@pytest.mark.parametrize("word", ["Voucher-7Q4Z", "Köln-Süd"])
def test_every_spelling_is_found(api, save, store, word):
    ids = save(*(spell(f"the {word}!") for spell in SPELLINGS))
    assert answer(api, word.upper(), "oldest")[0] == ids
    build_index(store.database)
    assert answer(api, word.upper(), "oldest")[0] == ids


@pytest.mark.parametrize("filter", ["voucher-7q4z", "body:7q", r'~"voucher-\d"', "url:special", "nowhere,VOUCHER"])
def test_only_the_matches_are_loaded(api, haystack, loaded, filter):
    assert answer(api, filter)[0] == loaded == [haystack]


def test_a_rare_word_reads_no_block_that_lacks_it(api, haystack, monkeypatch):
    numbers = []
    read_pieces = candidates.read_pieces

    def read_and_note(connection, checksums, segment_ids, wanted):
        numbers.extend(wanted)
        return read_pieces(connection, checksums, segment_ids, wanted)

    monkeypatch.setattr(candidates, "read_pieces", read_and_note)
    assert api.count("voucher-7q4z") == 1
    assert len([number for number in numbers if number >= PAGE_COUNT]) == 1
    assert len(numbers) <= 9


def test_a_word_is_found_at_every_place_of_a_block_with_many_columns(api, save, store, monkeypatch):
    monkeypatch.setattr(bits, "COLUMN_BYTES", 100)
    text = random.Random(0).randbytes(400).hex()
    save(typed("text/plain", text))
    build_index(store.database)
    assert all(api.count(text[start : start + length]) for start in range(0, 600, 37) for length in (9, 200))


@pytest.mark.parametrize("filter", ["voucher-7q4z", "body:7q", r'body:~"voucher-\d"', "body:nowhere,VOUCHER"])
def test_only_the_matches_are_loaded_without_an_index(api, haystack, loaded, configure, filter):
    configure(index=False)
    assert answer(api.masked(), filter)[0] == loaded == [haystack]


def test_equal_bodies_are_searched_once_without_an_index(api, save, monkeypatch):
    save(*(typed("text/javascript", "show(1)") for _ in range(5)))
    texts = []
    monkeypatch.setattr(unindexed, "_plain_text", lambda data, *_: texts.append(data) or data)
    assert (api.count("body:hide"), texts) == (0, [b"show(1)"])


@pytest.mark.parametrize("filter", ["body:eur", "header:bearer", "shop.test", r'body:~"EU\w"', "-body:usd", "eur ada"])
def test_matches_beside_secrets_are_counted_without_loading_a_flow(api, save, store, loaded, filter):
    reply = {"token": TOKEN, "currency": "EUR", "pin": 1234, "user": "ada"}
    save(*(make_flow(headers={"Authorization": f"Bearer {TOKEN}"}, reply=reply) for _ in range(3)))
    build_index(store.database)
    assert (api.masked().count(filter), loaded) == (3, [])


def hiding_flows(chance, secret):
    """Return flows that hold a value. Some show it to be a secret, and in the others only the store can."""
    written = chance.choice([secret, escaped(secret), json.dumps(secret)])
    note = chance.choice(["", secret[3:9], secret[-6:]])
    return [
        make_flow(reply={"before": note, "password": secret, "after": "visible", "echo": written}),
        make_flow(reply={"note": note, "value": secret, "list": [written, 5]}),
        make_flow(reply=f'{{"pin":4821,"n":[4821,7],"free":"a {escaped(secret)} b","otp":4821}}'),
        make_flow(f"https://shop.test/{escaped(secret)}?page=visible&note={escaped(note)}"),
        make_flow(method="POST", body={"api_key": secret}, reply_headers={"X-Echo": escaped(secret)}, reply=note),
        typed("text/html", f"<p>visible</p>\n<p>{secret}</p>\n{note}"),
        typed("text/plain; charset=utf-16", f"password={secret}".encode("utf-16")),
        streamed(f"it is {secret}"),
    ]


@pytest.mark.parametrize("seed", range(2))
def test_the_index_proves_no_match_that_masking_hides(api, save, store, monkeypatch, turn_shortcuts_off, seed):
    chance = random.Random(seed)
    secrets = ["hunter2-visible", TOKEN, 'Zx81kQ"p0Lm77aB"w3Ee5Rr9', "8Hq2mV7c\nR4tY9pXs1Kd6Wn3b"]
    for secret in secrets:
        save(*chance.sample(hiding_flows(chance, secret), 6))
    build_index(store.database)
    for secret in chance.sample(secrets, 3):  # The store learns them after the index was built.
        save(make_flow(f"https://shop.test/?api_key={escaped(secret)}"))
    if seed == 1:
        monkeypatch.setattr(vault, "MANY_SECRETS", 1)
        monkeypatch.setattr(vault, "_CHARACTERS_PER_SECRET", 10**6)
        monkeypatch.setattr(vault, "_SECRETS_PER_LOOK_UP", 0)

    def probe():
        text = chance.choice([*secrets, *secrets, escaped(TOKEN), '"pin":4821,"n"', f'"value":"{TOKEN}"', "visible"])
        start = chance.randrange(len(text) - 3)
        piece = text[start : start + chance.choice([3, 6, 40])]
        regex = chance.choice(["", "^", ".", r"\b"]) + "".join(f"\\x{byte:02x}" for byte in piece[:4].encode())
        value = chance.choice([quote(piece), quote(piece), f'~"{regex}"'])
        return chance.choice(["", "", "-"]) + chance.choice(["", "body:", "header:"]) + value

    probes = [probe() for _ in range(25)]
    proven = [counted_answer(api.masked(), filter) for filter in probes]
    turn_shortcuts_off()
    assert proven == [answer(api.masked(), filter) for filter in probes]
    assert proven != [answer(api, filter) for filter in probes]


def test_a_secret_that_is_learnt_after_indexing_hides_all_of_its_number(api, save, store):
    save(make_flow(reply='{"n":90807731904482915566,"m":1234}'))
    build_index(store.database)
    save(make_flow("https://shop.test/?api_key=7731904482915566"))
    assert [api.masked().count(f"body:{text}") for text in ("908", "1234")] == [0, 1]


def test_a_name_that_is_masked_after_indexing_hides_its_value(api, save, store, configure):
    save(make_flow(reply={"nickname": "Wombat"}))
    build_index(store.database)
    assert api.masked().count("womb") == 1
    configure(index=True, mask_names="nickname")
    assert api.masked().count("womb") == 0


def test_equal_bodies_are_indexed_once(save, store):
    bundle = random.Random(0).randbytes(50_000).hex()
    save(*(typed("text/javascript", bundle) for _ in range(20)))
    build_index(store.database)
    with store.database.read() as connection:
        [segment] = segments.read_segments(connection, segments.Checksums(connection))
    assert segment.summary.columns_of([TextKind.CONTENT]).bit_count() == round(len(bundle) / bits.COLUMN_BYTES)


def change_values(column, change):
    def damage(connection):
        table = column.table
        rows = [row._asdict() for row in connection.execute(select(table))]
        values = change([row[column.name] for row in rows])
        connection.execute(delete(table))
        connection.execute(table.insert(), [row | {column.name: new} for row, new in zip(rows, values, strict=True)])

    return damage


def flipped(values):
    return [value[:-2] + bytes([value[-2] ^ 1]) + value[-1:] for value in values]


DAMAGES = {
    "flipped bits": change_values(INDEX_PIECE.c.data, flipped),
    "cut pieces": change_values(INDEX_PIECE.c.data, lambda values: [value[:-3] for value in values]),
    "swapped pieces": change_values(INDEX_PIECE.c.data, lambda values: values[1:] + values[:1]),
    "flipped summaries": change_values(INDEX_SEGMENT.c.summary, flipped),
    "unfinished": lambda connection: connection.execute(update(INDEX_SEGMENT).values(summary=b"")),
    "no blocks": lambda connection: connection.execute(delete(INDEX_PIECE).where(INDEX_PIECE.c.number >= PAGE_COUNT)),
    "no pieces": lambda connection: connection.execute(delete(INDEX_PIECE)),
    "no segments": lambda connection: connection.execute(delete(INDEX_SEGMENT)),
    "wider ranges": lambda connection: connection.execute(update(INDEX_SEGMENT).values(last_change=10**9)),
    "of another store": lambda connection: connection.execute(update(META).values(label_key="ab" * 32)),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_index_changes_no_result_and_is_built_again(api, store, haystack, loaded, requests_to_build, damage):
    with store.database.write() as connection:
        DAMAGES[damage](connection)
    for filter in ("voucher-7q4z", "7q", "url:special"):
        assert answer(api, filter)[0] == [haystack]
    build_index(store.database, set().union(*requests_to_build))
    loaded.clear()
    assert (api.masked().count("7q"), loaded) == (1, [])


def test_a_missing_table_changes_no_result(api, store, haystack, requests_to_build):
    for table in (INDEX_PIECE, INDEX_SEGMENT):
        with store.database.write() as connection:
            table.drop(connection)
        assert answer(api, "voucher-7q4z")[0] == [haystack]


def test_the_index_of_another_version_is_not_used(api, haystack, monkeypatch):
    monkeypatch.setattr(segments, "DERIVED_VERSION", segments.DERIVED_VERSION + 1)
    assert answer(api, "voucher-7q4z")[0] == [haystack]
    assert api._context.query("voucher-7q4z").candidates is None


def test_a_read_only_store_uses_its_index_and_builds_none(api, store, haystack, loaded, requests_to_build, monkeypatch):
    monkeypatch.setattr(candidates, "FLOWS_WORTH_INDEXING", 0)
    monkeypatch.setattr(store.database.backend, "is_open_read_only", True)
    assert (api.masked().count("voucher"), loaded) == (1, [])
    assert not requests_to_build


def test_a_later_note_is_found(api, haystack):
    api.note(3, "looks suspicious")
    assert answer(api, "suspicious")[0] == [3]


def test_a_later_schema_names_fields(api, save, store):
    field = {"name": "adjust_cents", "number": 1, "type": "TYPE_INT32", "label": "LABEL_OPTIONAL"}
    schema = FileDescriptorSet(file=[{"name": "a.proto", "message_type": [{"name": "Quote", "field": [field]}]}])
    ids = save(typed("application/x-protobuf", b"\x08\x07"))
    build_index(store.database)
    store.schemas.add("a", schema.SerializeToString(), "", None, "Quote")
    assert answer(api, "adjust_cents")[0] == ids


def test_a_later_decoder_reads_its_flows(api, save, store, haystack, loaded, tmp_path):
    ids = save(make_flow("https://shop.test/secure", reply="TAEHREVO"))
    build_index(store.database)
    (tmp_path / "mine.py").write_text('FILTER = "path:/secure"\ndef decode(body, flow, side): return body[::-1]\n')
    add_decoder(tmp_path / "mine.py")
    assert answer(api, "overheat")[0] == loaded == ids


def test_a_secret_matches_only_whole_or_by_its_label(api, save, store):
    ids = save(make_flow(headers={"Authorization": f"Bearer {TOKEN}"}))
    build_index(store.database)
    found = [answer(api.masked(), quote(text))[0] for text in (TOKEN, store.vault.label(TOKEN), TOKEN[:-1])]
    assert found == [ids, ids, []]


def test_a_search_out_of_time_goes_on_from_its_cursor(api, haystack, monkeypatch):
    monkeypatch.setattr(candidates, "_LONGEST_SHORTLIST", 0)
    monkeypatch.setattr(scanning, "BATCH_FLOWS", 7)
    hurried = api.within(1e-9)
    page = hurried.page("item-1")
    assert (page.coverage.searched, page.coverage.candidates) == (1, 30)
    found = [row.id for row in page.rows]
    while page.more:
        page = hurried.page("item-1", cursor=page.more)
        found += [row.id for row in page.rows]
    assert found == answer(api, "item-1")[0]


def test_pruning_removes_what_the_index_held(api, save, store):
    save(*(make_flow(reply="yesterday", started=1000) for _ in range(20)))
    kept = save(make_flow(reply="this morning"))
    build_index(store.database)
    api.prune(api.plan_pruning(older_than=3600))
    with store.database.read() as connection:
        [segment] = connection.execute(select(INDEX_SEGMENT)).all()
        assert set(connection.execute(select(INDEX_PIECE.c.segment_id)).scalars()) == {segment.id}
    assert [segment.lowest_flow] == answer(api, "morning")[0] == kept


def test_the_index_counts_in_the_size_and_goes_before_any_flow(api, save, store):
    chance = random.Random(0)
    ids = save(*(make_flow(reply=chance.randbytes(20_000).hex()) for _ in range(20)))
    without_index = store.database.used_size()
    build_index(store.database)
    assert store.database.used_size() > without_index + 400_000
    report = api.prune(api.plan_pruning(max_size=without_index + 300_000))
    assert (report.flows, report.fits, api.count()) == (0, True, len(ids))


def test_no_index_is_built_past_the_limit_of_the_store(save, store, configure):
    save(make_flow(reply="voucher"))
    configure(max_store="10MB")
    build_index(store.database)
    with store.database.read() as connection:
        assert not connection.execute(select(INDEX_SEGMENT)).all()


def test_flows_that_are_pruned_while_they_are_indexed_leave_nothing(api, save, store, monkeypatch):
    save(make_flow(reply="yesterday", started=1000))
    make_pages = building.make_pages

    def prune_meanwhile(blocks):
        api.prune(api.plan_pruning(older_than=3600))
        return make_pages(blocks)

    monkeypatch.setattr(building, "make_pages", prune_meanwhile)
    build_index(store.database)
    with store.database.read() as connection:
        assert not connection.execute(select(func.count()).select_from(INDEX_PIECE)).scalar()


def test_few_flows_and_searches_that_it_cannot_help_start_no_builder(api, save, requests_to_build, monkeypatch):
    monkeypatch.setattr(candidates, "FLOWS_WORTH_INDEXING", 3)
    save(make_flow(), make_flow(), make_flow(pending=True))
    api.count("voucher")
    save(make_flow())
    api.count("-url:voucher json:error")
    assert not requests_to_build
    api.count("voucher")
    assert requests_to_build


def test_a_search_has_the_store_indexed_by_a_process_that_may_outlive_it(db, api, save, loaded, monkeypatch):
    monkeypatch.setattr(candidates, "FLOWS_WORTH_INDEXING", 3)
    ids = save(make_flow(reply="voucher"), make_flow(), make_flow())
    with flowtap.open(db) as once:
        once.keep_indexing()
        assert once.count("voucher") == 1
    assert once.store.database.index_builder._process.wait(60) == 0
    loaded.clear()
    assert (counted_answer(api.masked(), "voucher")[0], loaded) == (ids[:1], [])


def test_closing_ends_the_builder(db, save):
    save(make_flow())
    with flowtap.open(db) as traffic:
        builder = traffic.store.database.index_builder
        builder.start()
    assert builder._process.poll() is not None


def test_a_whole_parameter_is_counted_without_masking_each_flow(api, save, loaded):
    query_strings = ["page=7", "q=a%20b&page=7", "page=70", "page=8"]
    save(*(make_flow(f"https://shop.test/?{query}") for query in query_strings for _ in range(30)))
    save(*(make_flow(f"https://shop.test/?token={secret}") for secret in (f"{TOKEN}%26page%3D7", f"{TOKEN}page=7")))
    masked = api.masked()
    assert [masked.count(f"url:{text}") for text in ("page=7", "?page=7", "page", "page=")] == [90, 60, 120, 120]
    assert not loaded


def test_a_builder_writes_nothing_into_a_store_that_replaced_its_own(store, save, monkeypatch):
    save(make_flow(reply="Voucher-7Q4Z"))
    read_flows = building._read_flows

    def read_and_replace(*arguments):
        with store.database.write() as connection:
            connection.execute(update(META).values(label_key="00" * 32))
        return read_flows(*arguments)

    monkeypatch.setattr(building, "_read_flows", read_and_replace)
    build_index(store.database)
    with store.database.read() as connection:
        assert not connection.execute(select(func.count()).select_from(INDEX_PIECE)).scalar()


class Backwards(Codec):
    """Text written backwards. Only its end tells it from plain text."""

    name = "backwards"

    def accepts(self, content):
        return content.data.endswith(b"<<")

    def decode(self, content):
        return content.text[::-1]


def test_a_new_codec_is_asked_about_each_unindexed_body(api, save, loaded, monkeypatch):
    monkeypatch.setattr(codecs, "CODECS", [Backwards(), *codecs.CODECS])
    wanted, _ = save(typed("text/plain", "a rehcuov<<"), typed("text/plain", "a rehcuov"))
    assert answer(api, "voucher")[0] == loaded == [wanted]
