import pytest

from sevenlink.records.schemas import DECLARED, SCHEMAS


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_column_of_every_record_is_declared_once(name):
    assert name in DECLARED, "add the record to _DECLARED in records/schemas.py"
    declared = DECLARED[name]
    assert sorted([*declared.content, *declared.ids, *declared.open]) == sorted(SCHEMAS[name].names)
