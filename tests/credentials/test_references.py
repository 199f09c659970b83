"""Which secrets a text may read, and how it is passed as it is."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from everwatch import EverwatchError, Fatal, literal
from everwatch.cli.manifests.entries import EntryTypes
from everwatch.cli.manifests.reading import Source
from everwatch.common.model import references
from everwatch.observer_service.runtime.secrets import Access, resolve
from everwatch.testing import Trial
from tests.credentials.kinds import bot, digest

TEXTS = st.lists(st.sampled_from(["$", "${secret", "{secret:a}", ":", "a", "}", "{"])).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(TEXTS)
def test_literal_text_arrives_unchanged_and_reads_nothing(text):
    value = literal({"a": [text, 1]})
    assert not references.names(value)
    assert not list(references.faults(value, None))
    assert references.resolved(value, pytest.fail) == {"a": [text, 1]}


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("$$ and $${secret:a}", "$$ and ${secret:a}"),
        ("$$${secret:a}", "$<${secret:b}$${secret>"),
        ("$${secret:a ${secret:a}", "${secret:a <${secret:b}$${secret>"),
    ],
)
def test_dollars_pair_off_and_a_value_is_not_read_again(text, meant):
    assert references.resolved(text, lambda _: "<${secret:b}$${secret>") == meant


def test_the_runner_refuses_what_is_not_listed(monkeypatch):
    monkeypatch.setenv("EVERWATCH_SECRET_OPKEY", "the operator's")
    with pytest.raises(Fatal, match="does not list the secret 'opkey'"):
        resolve("${secret:opkey}", Access(["own"]), None, pytest.fail)


async def test_a_trial_reads_only_the_secrets_that_it_is_given():
    with pytest.raises(EverwatchError, match="say: the entry does not list the secret 'opkey'"):
        Trial(bot, {"say": "${secret:opkey}"}, secrets={"own": "x"})
    async with Trial(bot, {"say": literal("${secret:opkey}"), "more": "once"}) as trial:
        await trial.finished()
    assert trial.state["said"] == digest("${secret:opkey}")


def test_a_file_lists_what_each_entry_uses_once_the_defaults_are_merged():
    defaults = {"kind": "any", "params": {"a": "${secret:shared}"}}
    entries = [
        {"name": "plain"},
        {"name": "overrides", "params": {"a": "$${secret:escaped}"}},
        {"name": "adds", "params": {"b": ["${secret:own}"]}, "secrets": ["extra"]},
    ]
    typed = EntryTypes([]).manifest(Source("m", {}, defaults, entries))["observers"]
    assert [each.get("secrets") for each in typed] == [["shared"], None, ["extra", "own", "shared"]]
