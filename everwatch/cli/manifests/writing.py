"""A manifest as text that reads back the same."""

import re
from typing import Any

import yaml

_FLOAT = "tag:yaml.org,2002:float"


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _as_written(dumper: _Dumper, number: float) -> yaml.Node:
    return dumper.represent_scalar(_FLOAT, repr(number))


# PyYAML follows YAML 1.1, where `1e3` and `0,5` are text and so need no quotes.
_Dumper.add_implicit_resolver(
    _FLOAT, re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?\Z"), list("+-,.0123456789")
)
_Dumper.add_representer(float, _as_written)
_Dumper.add_multi_representer(float, _as_written)


def write_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
