import re
from pathlib import Path

import pytest

import everwatch
from everwatch import EverwatchError
from everwatch.common.settings import ManagerSettings, ServiceSettings

PAGE = (Path(__file__).parents[2] / "docs/settings.md").read_text()


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "everwatch.toml"
    example = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]
    path.write_text(f'{example}pool = "file"\nname = "file"\ntoken = "t"\n', newline="\r\n")
    return path


def test_flags_beat_variables_which_beat_the_file(config, monkeypatch):
    monkeypatch.setenv("EVERWATCH_POOL", "variable")
    monkeypatch.setenv("EVERWATCH_NAME", "variable")

    settings = ServiceSettings.load(config, name="flag", pool=None)

    assert (settings.name, settings.pool, settings.stop_grace) == ("flag", "variable", 30)
    assert ManagerSettings.load(config).token.get_secret_value() == "t"


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("DATABASE_URL", "mysql://u:hunter2@h/d", "starts with postgresql"),
        ("BROKER_URL", "amqp://u:hunter2/x@h", "percent-encode"),
        ("TERM", "soon", "EVERWATCH_TERM: expected a duration"),
        ("IMPORTS", "a,b", "EVERWATCH_IMPORTS: write a list as JSON"),
    ],
)
def test_a_bad_value_is_named_but_not_quoted(config, monkeypatch, variable, value, message):
    monkeypatch.setenv(f"EVERWATCH_{variable}", value)
    with pytest.raises(EverwatchError, match=message) as raised:
        ServiceSettings.load(config)
    assert "hunter2" not in str(raised.value)


def test_a_misspelt_setting_gets_the_nearest(config):
    config.write_text("capacty = 1")
    with pytest.raises(EverwatchError, match="did you mean 'capacity'"):
        ServiceSettings.load(config)


def test_the_page_lists_exactly_the_settings():
    page = re.sub(r"\| Parameters \|.*?\n\n", "", PAGE, flags=re.DOTALL)  # those of a URL
    listed = set(re.findall(r"^\| `([a-z_]+)` \|", page, re.MULTILINE))
    assert listed == {*ManagerSettings.model_fields, *ServiceSettings.model_fields}


def test_every_public_name_imports():
    assert [getattr(everwatch, name).__name__ for name in everwatch.__all__] == everwatch.__all__
