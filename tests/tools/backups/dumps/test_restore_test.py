"""The row counts of a dump, and the result of its load."""

import io

import pytest

from autoops.errors import HostError
from autoops.tools.backups.dumps.loader import LoadResult
from autoops.tools.backups.dumps.mysql_loader import count_inserted_rows
from autoops.tools.backups.dumps.postgresql_loader import count_copied_rows
from autoops.tools.backups.dumps.records import DumpRecord
from autoops.tools.backups.dumps.restore_test import DumpLoadError, check_load_result

RECORD = DumpRecord("databases/shop.dump", "postgresql", "postgresql://", "15", "shop")
MISSING_EXTENSION = 'ERROR:  extension "postgis" is not available'


def test_count_copied_rows_odd_names_and_values_counts_each_table():
    script = b'COPY public."a\n""b" (x) FROM stdin;\nCOPY a.b (c) FROM stdin;\n\\\\.\n\\.\n\n'
    script += b"COPY s.empty  FROM stdin;\n\\.\n"
    assert count_copied_rows(io.BytesIO(script)) == {b'public."a\n""b"': 2, b"s.empty": 0}


def test_count_inserted_rows_both_layouts_ignores_strings_and_routines():
    script = b"""CREATE TABLE `empty` (
INSERT INTO `a``(` (`x`) VALUES ('),(\\';'),('\\\\');
INSERT INTO `b` VALUES
(1,'('),
(2,NULL);
DELIMITER ;;
INSERT INTO `b` VALUES (3);
DELIMITER ;
"""
    assert count_inserted_rows(io.BytesIO(script)) == {b"`empty`": 0, b"`a``(`": 2, b"`b`": 2}


@pytest.mark.parametrize(
    ("loaded_rows", "errors", "difference", "expected_error"),
    [
        ({b"t": 1}, [], "", DumpLoadError),
        ({}, [], "", DumpLoadError),
        ({b"t": 2}, ["could not create unique index"], "", DumpLoadError),
        ({}, [MISSING_EXTENSION], "", HostError),
        ({}, ["syntax error"], "another version", HostError),
    ],
)
def test_check_load_result_incomplete_load_names_the_cause(
    loaded_rows, errors, difference, expected_error
):
    with pytest.raises(expected_error):
        check_load_result(RECORD, LoadResult({b"t": 2}, loaded_rows, errors, difference))
