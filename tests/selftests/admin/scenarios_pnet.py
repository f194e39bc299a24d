"""Scenarios for like_c.py: the PNET table."""

import os

from lib.netlink import NLM_F_ACK, NLM_F_DUMP, PNET, attribute
from lib.pnet_table import ADD, DELETE, FLUSH, GET, NAME, PORT, add, entry, flush
from lib.sysctls import ip, new_namespace

NOBODY = 65534


def answer(command, body=b"", flags=NLM_F_ACK):
    try:
        return command, body, PNET.request(command, body, flags)
    except OSError as error:
        return command, body, error.strerror


def table():
    return answer(GET, flags=NLM_F_DUMP)


def test_pnet_ids_are_letters_and_digits(_):
    flush()
    names = [
        "A",
        "mixed9",
        "  pad\t ",
        "X" * 16,
        "X" * 17,
        "",
        " ",
        "A B",
        "A-B",
        "\xe4\xff",
        "\xd7",
    ]
    for n, name in enumerate(names):
        yield answer(ADD, entry(name, f"if{n}"))
    yield table()


def test_pnet_malformed_requests(_):
    flush()
    for command in (GET, ADD, DELETE):
        yield answer(command)
        yield answer(command, attribute(NAME, b"OPEN"))
    yield answer(ADD, entry("A"))
    yield answer(ADD, entry("A", "i" * 16))
    yield answer(ADD, entry("A", device="d" * 64))
    yield answer(ADD, entry("A", device="d") + attribute(PORT, b""))
    for port in (0, 3):
        yield answer(ADD, entry("A", device="d", port=port))
    yield answer(ADD, entry("A", "i" * 15, port=9) + attribute(PORT + 1, b"unknown"))
    yield answer(ADD, entry("A", device="d" * 63))
    yield answer(FLUSH, flags=NLM_F_DUMP)
    yield answer(FLUSH + 1)
    yield table()


def test_pnet_a_name_has_one_entry(_):
    flush()
    yield answer(ADD, entry("A", "eth7", " mlx7 ", 2))
    yield answer(ADD, entry("B", "eth7"))
    yield answer(ADD, entry("B", device="mlx7", port=1))
    yield answer(ADD, entry("B", "eth7", "mlx8"))
    yield answer(ADD, entry("C", "eth8", "mlx8"))
    yield answer(ADD, entry("D", "mlx7", "eth7"))
    yield table()


def test_pnet_get_and_delete_match_exactly(_):
    flush()
    add("one", "eth7", "mlx7")
    add("two", "eth8")
    for command in (GET, DELETE):
        for name in ("one", "ON", "ONES", "", " ONE", "ONE", "TWO  "):
            yield answer(command, entry(name))
        yield table()
    yield answer(FLUSH)


def test_pnet_long_table_is_dumped_whole(_):
    flush()
    for n in range(70):
        add(f"N{n}", f"interface{n}", f"{n:060}")
    assert len(table()[-1]) == 140
    yield table()
    flush()
    yield table()


def test_pnet_each_namespace_has_a_table_without_devices(_):
    flush()
    add("HOME", "lo", "mlx7")
    with new_namespace():
        yield table()
        yield answer(ADD, entry("AWAY", "lo", "mlx8", 7))
        yield answer(ADD, entry("AWAY", device="mlx9"))
        yield answer(DELETE, entry("HOME"))
        yield table()
        flush()
        add("LEFT", "lo")
    yield table()
    flush()


def test_pnet_entry_outlives_its_interface(_):
    with new_namespace():
        ip("link add early type dummy")
        add("A", "early")
        add("B", "late")
        ip("link add late type dummy", "link set early name renamed")
        yield answer(ADD, entry("C", "renamed"))
        ip("link delete renamed")
        yield table()


def test_pnet_only_the_hosts_administrator_may_change(_):
    flush()
    add("A", "eth7")
    os.setuid(NOBODY)
    for own_namespaces in (0, os.CLONE_NEWUSER | os.CLONE_NEWNET):
        os.unshare(own_namespaces)
        for command in (GET, ADD, DELETE, FLUSH):
            yield answer(command, entry("A", "eth8"))
        yield table()
