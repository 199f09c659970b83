"""Numbers in flags and manifests: every digit is kept, and a doubtful one is refused."""

from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel

from everwatch.cli.commands.assignments import json_or_text, parameters
from everwatch.cli.manifests.csv_file import parse_csv, write_csv
from everwatch.cli.manifests.entries import EntryTypes
from everwatch.cli.manifests.reading import Source, read
from everwatch.cli.manifests.writing import write_yaml
from everwatch.cli.manifests.yaml_file import parse_yaml
from everwatch.common.model import numbers
from everwatch.common.util.errors import EverwatchError
from tests.cli.test_manifest_files import kind

LONG = "1.123456789012345678"


class Fields(BaseModel):
    whole: int = 0
    real: float = 0
    money: Decimal = Decimal(0)
    text: str = ""
    either: int | str = 0
    many: list[int] = []
    free: Any = None


TYPIST = EntryTypes([kind("k", Fields)])
FORMATS = {
    "csv": 'name,kind,params.{}\na,k,"{}"\n',
    "yaml": "- name: a\n  kind: k\n  params:\n    {}: {}\n",
    "json": '[{{"name": "a", "kind": "k", "params": {{"{}": {}}}}}]',
    "toml": '[[observers]]\nname = "a"\nkind = "k"\nparams.{} = {}\n',
}


def params(folder, form, key, text):
    if form == "flag":
        return TYPIST.entry({"kind": "k", "params": parameters(None, [f"{key}={text}"])})["params"]
    (path := folder / f"m.{form}").write_text(FORMATS[form].format(key, text))
    return TYPIST.manifest(read(str(path)))["observers"][0]["params"]


def forms(text):
    return ["flag", "csv", "yaml"] if "," in text else ["flag", *FORMATS]


@pytest.mark.parametrize(
    ("key", "text", "written"),
    [
        *((k, t, t) for k in ("real", "money", "free") for t in (LONG, "0.00001230", "1.5e+20")),
        ("real", "1.23456789012E+11", "1.23456789012E+11"),
        ("money", "0,10", "0.10"),
        ("real", "+" + LONG, LONG),
        ("whole", "12345678901234567891.0", "12345678901234567891"),
        ("whole", "1e12", "1000000000000"),
        ("text", "1,234", '"1,234"'),
    ],
)
def test_every_digit_is_kept(tmp_path, key, text, written):
    for form in set(forms(text)) - ({"json"} if text[0] == "+" else set()):
        assert numbers.dump(params(tmp_path, form, key, text)[key]) == written


@pytest.mark.parametrize(
    ("key", "text", "said"),
    [
        *(
            (key, text, "lost its last digits")
            for key in Fields.model_fields
            for text in ("1,23457E+17", "1.23457E+17", "1E+17")
        ),
        *((key, "1.23457e+17", "lost its last digits") for key in ("whole", "text")),
        *((key, "1,234", "write 1234") for key in ("whole", "real", "money", "either", "free")),
        ("whole", "45.000", "write 45000 or 45"),
    ],
)
def test_a_doubtful_number_is_refused_in_every_type_of_field(tmp_path, key, text, said):
    for form in forms(text):
        with pytest.raises(EverwatchError, match=f"params.{key}: .*{said}"):
            params(tmp_path, form, key, text)


def test_a_dot_is_doubtful_where_the_comma_may_be_the_decimal_mark(tmp_path):
    (path := tmp_path / "m.csv").write_text(
        "name;kind;params.real;labels.id\na;k;1.5;1\nb;k;1.250;1\nc;k;1;1,2E+17\n"
    )
    with pytest.raises(
        EverwatchError, match=r"(?s)csv:3: b: .*1250 or 1.2500.*csv:4: c: labels.id"
    ):
        TYPIST.manifest(read(str(path)))


@pytest.mark.parametrize(
    "value",
    [LONG, "0.00001230", "1e+22", "-1E3", '"1,234"', '"0,5"', '"1.23457E+17"', '"1,2E+17"'],
)
def test_an_export_reads_back_digit_for_digit(value):
    given = numbers.load(f'{{"free":{value},"money":{value},"text":"1E+17"}}')
    for parse, write in ((parse_csv, write_csv), (parse_yaml, write_yaml)):
        parsed = parse(write([{"name": "a", "kind": "k", "params": given}]))
        back = TYPIST.manifest(Source("m", {}, {}, parsed))["observers"][0]["params"]
        assert numbers.dump(back["free"]) == value
        assert back == given


def test_data_is_only_carried():
    assert numbers.dump(json_or_text("[1.23457E+17, 1.250]")) == "[1.23457E+17,1.250]"
