"""The page of operators is current, and the table agrees with ONNX's specification."""

import re
import subprocess

from onnx import defs

from tests.models.troupe import BUILD, ROOT

MANUAL = (ROOT / "docs" / "operators.md").read_text()


def test_the_page_is_current():
    printed = subprocess.check_output([BUILD / "tests" / "ops" / "print_manual"], text=True)
    assert printed == MANUAL, "run `make operator-manual`"


def test_each_row_is_one_operator_of_the_specification():
    versions = {}
    for schema in defs.get_all_schemas_with_history():
        name = f"{schema.domain}.{schema.name}".lstrip(".")
        versions.setdefault(name, set()).add(schema.since_version)
    rows = re.findall(r"^\| (\S+) \| (\d+) \|", MANUAL, re.MULTILINE)
    assert len(dict(rows)) == len(rows) > 180
    # Exporters wrote LayerNormalization into older opsets before it was standard.
    for name, since in rows:
        if name.startswith("com.microsoft.") or name == "SimplifiedLayerNormalization":
            continue
        assert int(since) <= max(min(versions[name]), 7), name
        assert int(since) in versions[name] or name == "LayerNormalization", name
