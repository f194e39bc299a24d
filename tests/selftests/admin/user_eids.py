#!/usr/bin/env python3
"""The user EID commands. The C module is the oracle: every case passes on it too.

It empties the table, which the C module needs for a connection, so it must be last in its boot.
"""

import os
from errno import EEXIST, EINVAL, ENOENT, EOPNOTSUPP, EPERM, ERANGE

from lib.eid_table import ADD, DUMP, ENTRY, FLUSH, REMOVE, dump, entry, request
from lib.harness import main
from lib.netlink import GENERIC, NLM_F_DUMP, NLM_F_MULTI, attribute
from lib.sockets import errno_of

NOBODY = 65534


def start_with(*eids):
    assert request(FLUSH) == []
    for eid in eids:
        assert request(ADD, entry(eid)) == []


def assert_table(*eids):
    replies = dump()
    assert replies == [(NLM_F_MULTI, GENERIC.pack(DUMP, 1) + entry(eid)) for eid in eids], replies


def assert_refused(expected, *arguments):
    error = errno_of(request, *arguments)
    assert error == expected, (arguments, error)


def test_dump_lists_eids_in_the_order_added(_):
    start_with(b"ZULU", b"9-A.B", b"X" * 32)
    assert_table(b"ZULU", b"9-A.B", b"X" * 32)


def test_remove_takes_out_only_that_eid(_):
    start_with(b"A", b"B", b"C")
    request(REMOVE, entry(b"B"))
    assert_table(b"A", b"C")
    assert_refused(ENOENT, REMOVE, entry(b"B"))
    assert_refused(ENOENT, REMOVE, entry(b"not an eid"))


def test_flush_empties_the_table_even_twice(_):
    start_with(b"A", b"B")
    for _ in range(2):
        request(FLUSH)
        assert_table()


def test_duplicate_is_refused(_):
    start_with(b"A")
    assert_refused(EEXIST, ADD, entry(b"A"))
    assert_table(b"A")


def test_table_holds_four(_):
    start_with(b"A", b"B", b"C", b"D")
    assert_refused(ERANGE, ADD, entry(b"E"))
    assert_refused(ERANGE, ADD, entry(b"A"))
    assert_refused(EINVAL, ADD, entry(b"e"))
    request(REMOVE, entry(b"A"))
    request(ADD, entry(b"E"))
    assert_table(b"B", b"C", b"D", b"E")


def test_bad_characters_are_refused(_):
    start_with()
    for eid in [b"", b"lower", b" A", b"A B", b"-A", b".A", b"A_B", b"A\0", b"A\xe4"]:
        assert_refused(EINVAL, ADD, entry(eid))
    assert_table()


def test_latin_1_capitals_and_white_space_are_kept(_):
    start_with(b"\xc4", b"A\t")
    assert_table(b"\xc4", b"A\t")


def test_attribute_must_be_32_characters_and_a_nul(_):
    start_with(b"A")
    for command in (ADD, REMOVE):
        assert_refused(EINVAL, command)
        assert_refused(EINVAL, command, attribute(ENTRY, b"A\0"))
        assert_refused(EINVAL, command, attribute(ENTRY, b"A" * 32))
        assert_refused(ERANGE, command, attribute(ENTRY, b"A" * 33))
        assert_refused(ERANGE, command, entry(b"A" * 33))
        assert_refused(EINVAL, command, entry(b"A") + attribute(ENTRY + 1, b""))
    assert_refused(EINVAL, FLUSH, entry(b"A"))
    assert_table(b"A")


def test_only_dump_is_a_dump(_):
    assert_refused(EOPNOTSUPP, DUMP)
    assert_refused(EOPNOTSUPP, FLUSH, b"", NLM_F_DUMP)


def test_anyone_may_read_but_only_an_administrator_may_change(_):
    start_with(b"A")
    os.setuid(NOBODY)
    assert_refused(EPERM, ADD, entry(b"B"))
    assert_refused(EPERM, REMOVE, entry(b"A"))
    assert_refused(EPERM, FLUSH)
    assert_table(b"A")


if __name__ == "__main__":
    main(globals())
