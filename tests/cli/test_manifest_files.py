"""Reading and writing manifests, with no servers."""

import io
import json
import sys
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict

from everwatch.cli.commands.assignments import parameters
from everwatch.cli.manifests import reading
from everwatch.cli.manifests.csv_file import parse_csv, write_csv
from everwatch.cli.manifests.entries import EntryTypes
from everwatch.cli.manifests.reading import Source, read
from everwatch.cli.manifests.values import Shape
from everwatch.cli.manifests.writing import write_yaml
from everwatch.cli.manifests.yaml_file import parse_yaml
from everwatch.common.api import FieldError, Kind
from everwatch.common.util.errors import EverwatchError


class Node(BaseModel):
    code: str = ""
    size: int = 0
    child: "Node | None" = None


class Feed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    code: str = ""
    maybe: str | None = None
    either: int | str = 0
    size: int = 0
    every: float = 0
    on: bool = False
    method: Literal["GET", "POST"] = "GET"
    words: list[str] = []
    pair: tuple[str, int] = ("", 0)
    headers: dict[str, str] = {}
    node: Node | None = None
    free: Any = None


class Other(BaseModel):
    code: int = 0


def kind(name, model):
    fields = {"description": "", "finite": False, "options": {}, "pool": "default", "services": 1}
    return Kind(name=name, params_schema=model.model_json_schema(), **fields)


TYPIST = EntryTypes([kind("feed", Feed), kind("other", Other)])


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(name, text):
        data = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(data)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return TYPIST.manifest(read(name))

    return load


def same(left, right):
    """Equal, and 1 is neither 1.0 nor true."""
    assert json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        *(("code", text, text) for text in ("007", "no", "1.10", "null", "1e3", "2024-01-02")),
        ("maybe", "1.10", "1.10"),
        ("maybe", "null", None),
        ("either", "7", 7),
        ("either", "007", "007"),
        ("size", "007", 7),
        ("size", "5.0", 5),
        ("size", "5.5", 5.5),
        ("every", "1.125", 1.125),
        ("size", "12345678901234567890123", 12345678901234567890123),
        ("size", "${secret:size}", "${secret:size}"),
        ("every", "1.10", 1.1),
        ("every", "0,5", 0.5),
        ("every", "1e999", "1e999"),
        ("on", "no", False),
        ("on", "TRUE", True),
        ("method", "post", "POST"),
        ("words", "[007, no]", ["007", "no"]),
        ("words", "007", ["007"]),
        ("words", "a,b", "a,b"),
        ("pair", "[1, 1]", ["1", 1]),
        ("headers", '{"X-Key": 1.10}', {"X-Key": "1.10"}),
        ("node", "{child: {code: 01, size: 01}}", {"child": {"code": "01", "size": 1}}),
        ("free", '{"a": [1, 1.5, true, null, "1"]}', {"a": [1, 1.5, True, None, "1"]}),
        *(("free", text, text) for text in ("007", "no", "0xAB", "12:30")),
    ],
)
def test_the_schema_decides_the_type_in_flags_cells_and_yaml(load, key, text, value):
    same(Shape(Feed.model_json_schema()).typed(parameters(None, [f"{key}={text}"])), {key: value})
    quoted = text.replace('"', '""')
    for manifest in (
        load("m.csv", f'name,kind,params.{key}\na,feed,"{quoted}"\n'),
        load("m.yaml", f"- name: a\n  kind: feed\n  params:\n    {key}: {text}\n"),
    ):
        same(manifest["observers"][0]["params"], {key: value})


def test_dotted_flags_nest_over_whole_params():
    given = parameters('{"node": {"size": 1}, "code": 1.10}', ["node.code=007", "maybe="])
    same(
        Shape(Feed.model_json_schema()).typed(given),
        {"node": {"size": 1, "code": "007"}, "code": "1.10", "maybe": ""},
    )


CLEAN = [
    {"name": "007", "kind": "feed", "params": {"code": "1.10", "size": 3}, "labels": {"v": "1.10"}},
    {"name": "b", "kind": "feed", "params": {"on": True}, "stall_after": "30s"},
]
CSV = """\
name,kind,params.code,params.size,params.on,labels.v,stall_after
007,feed,1.10,3,,1.10,
b,feed,,,true,,30s
"""
YAML = """\
# Our feeds
x-base: &base {kind: feed}
observers:
  - <<: *base
    name: 007
    params: {code: 1.10, size: "3"}
    labels: {v: 1.10}
  - {name: b, <<: *base, params: {on: yes}, stall_after: 30s}
"""
JSON = """{"observers": [
\t{"name": "007", "kind": "feed", "params": {"code": 1.10, "size": 3}, "labels": {"v": 1.10}},
\t{"name": "b", "kind": "feed", "params": {"on": true}, "stall_after": "30s"}]}
"""
TOML = """\
# Our feeds
[[observers]]
name = "007"
kind = "feed"
params = {code = 1.10, size = 3}
labels = {v = 1.10}
[[observers]]
name = "b"
kind = "feed"
params.on = true
stall_after = "30s"
"""


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize(
    ("name", "text"), [("m.csv", CSV), ("m.YML", YAML), ("m.json", JSON), ("m.toml", TOML)]
)
def test_every_format_reads_the_same(load, name, text, windows, piped):
    text = "\ufeff" + text.replace("\n", "\r\n") if windows else text
    same(load("-" if piped else name, text)["observers"], CLEAN)


HEADER, _, ROWS = CSV.partition("\n")


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " , "),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", ",,\n"),
        CSV.replace("\n", "\n\n,,,,,,\n"),
        f'Feeds, 5" screens\n\n{CSV}# the end\n',
        f"{HEADER},Notes\n" + ROWS.replace("\n", ",ask the desk\n") + ",,,,,,,more to come\n",
        "sep=;\n" + CSV.replace(",", ";"),
        f"{HEADER.upper()}\n{ROWS}",
        f"{HEADER.title().replace('_', ' ')}\n{ROWS}",
        CSV.replace("\nb", f"\n{HEADER}\nb"),
    ],
)
def test_csv_as_people_save_it(load, text):
    same(load("m.csv", text)["observers"], CLEAN)


def test_shared_params_are_typed_for_each_kind(load):
    text = "defaults: {kind: feed, params: {code: 07}}\nobservers:\n- name: a\n"
    assert load("m.yaml", text)["defaults"] == {"kind": "feed", "params": {"code": "07"}}
    mixed = load("m.yaml", text + "- {name: b, kind: other}\n- {name: c, params: {code: x}}")
    assert [entry["params"]["code"] for entry in mixed["observers"]] == ["07", 7, "x"]


BOMB = "x-0: &a0 [boom]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.yaml", "- name: a\n  name: b\n- {kind: a, kind: b}", r":2: .*twice\nm.yaml:3: .*twice"),
        ("m.yaml", BOMB, "aliases expand to over 64 MiB"),
        ("m.yaml", "observers: &a [*a]", ":1: no anchor &a"),
        ("m.yaml", "- " * 100_000, "nested too deeply"),
        ("m.yaml", "observers:\n\t- name: a", ":2: .*not tabs"),
        ("m.yaml", "- name: !!python/name:os.system a", ":1: unknown tag"),
        ("m.yaml", "- name: a\n---\n- name: b", ":3: a second document"),
        ("m.yaml", "# nothing\n", "is empty"),
        ("m.yaml", "observer: []\nprune: a=b", "did you mean 'observers'.*\n.*section 'prune'"),
        ("m.yaml", "observers: [a, {name: b}, c]", "entry 1: .*\n.*entry 3: "),
        ("m.yaml", "- name: \0", "not valid YAML"),
        ("m.json", '[{"name": "a", "kind": 1, "kind": 2}]', "'kind' is given twice in a"),
        ("m.json", '[\n{"name": "a",}]', ":2: not valid JSON"),
        ("m.json", '[{"name": NaN}]', "NaN is not"),
        ("m.json", "[" * 100_000, "nested too deeply"),
        ("m.toml", "[[observers]]\nname = 1\nname = 2\n", "line 3"),
        ("m.csv", "a,b\n1,2", "no header row"),
        ("m.csv", "name,kind,url,Name", "write params.url.*\n.*'Name' is given twice"),
        ("m.csv", "title\nname,kind\na,b,c\n\nd,e,f", ":3: cell 3 .*\nm.csv:5: cell 3"),
        ("m.csv", 'name,kind\n"a,b\nc,d\n', ":2: not valid CSV"),
        ("m.csv", "name,kind\ncafé,x".encode("cp1252"), ":2: not UTF-8"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_broken_file_is_refused_with_place_and_cause(load, name, text, message):
    with pytest.raises(EverwatchError, match=message):
        load(name, text)


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "m.yaml").open("wb") as file:
        file.truncate(reading.MAX_FILE_BYTES + 1)
    with pytest.raises(EverwatchError, match="larger than 128 MiB"):
        read(str(tmp_path / "m.yaml"))


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [("m.csv", "title\n" + CSV, ":4"), ("m.yaml", YAML, ":8"), ("m.json", JSON, ": entry 2")],
)
def test_the_managers_errors_point_into_the_file(load, name, text, place):
    load(name, text)
    error = FieldError(entry=1, name="b", field="params.on", message="wrong")
    assert read(name).explain([error]).lines == [f"{name}{place}: b: params.on: wrong"]


TRICKY = [
    "",
    " a",
    "007",
    "1e3",
    "no",
    "null",
    "~",
    "=1+1",
    "'=1",
    "'a",
    "'",
    "{}",
    "<<",
    "-5",
    "#",
]
texts = st.sampled_from(TRICKY) | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=6)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(texts, v), max_leaves=4)
typed_params = st.fixed_dictionaries(
    {"code": texts, "maybe": st.none() | texts, "either": st.integers() | texts, "free": values}
)
entries = st.fixed_dictionaries(
    {"name": st.sampled_from(["a", "007", "no"]), "labels": st.fixed_dictionaries({"A.b": texts})}
).flatmap(
    lambda entry: (
        typed_params.map(lambda params: entry | {"kind": "feed", "params": params})
        | st.dictionaries(texts, values, min_size=1, max_size=2).map(
            lambda params: entry | {"kind": "untyped", "params": params}
        )
    )
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(entries, min_size=1, max_size=2))
def test_what_is_written_reads_back_the_same(observers):
    for parsed in (parse_csv(write_csv(observers)), parse_yaml(write_yaml(observers))):
        same(TYPIST.manifest(Source("m", {}, {}, parsed))["observers"], observers)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(1)", "\t=1", "\r=1", " =1", "007"])
def test_a_cell_is_never_a_formula(text):
    written = write_csv([{"name": "a", "kind": "k", "labels": {"x": text}}])
    assert written.partition("\r\na,k,")[2].lstrip('"').startswith(f"'{text}")
