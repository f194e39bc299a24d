#!/usr/bin/env python3
"""The sysctl `net.smc.adopt_ports` as a file. The host tests have the rest of its syntax."""

import errno
import random
import socket
import subprocess

from lib import sysctls
from lib.cases import needs
from lib.harness import main
from lib.sockets import errno_of
from lib.testbed import Namespace, connected, is_smc, listening

FILE = sysctls.DIRECTORY / "adopt_ports"
LONG = ",".join(f"{port}-{port + 1}" for port in range(1000, 9000, 3))


def write_in(*pieces):
    with open(FILE, "wb", buffering=0) as file:
        for piece in pieces:
            assert file.write(piece.encode()) == len(piece)


def cut(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def shell_writes(command, text):
    script = f'{command} "$0" >{FILE}'
    return subprocess.call(["bash", "-c", script, text], stderr=subprocess.DEVNULL) == 0


def test_lists_as_people_type_them(net):
    typed = {
        "5432, 6379": "5432,6379",
        " 6379 5432;;80,\n": "80,5432,6379",
        "8000 - 8002": "8000-8002",
        "All\n": "0-65535",
        "0x50": "80",
        "0120": "80",
        " \n": "",
    }
    with Namespace(net, ""):
        for text, shown in typed.items():
            write_in(text)
            assert FILE.read_text() == f"{shown}\n", text
        subprocess.check_output(["sysctl", "-p", "-"], input=b"net.smc.adopt_ports = 80, 5000\n")
        connected(net, socket.socket(), listening())
        other = socket.create_server(("127.0.0.1", 5001))
        assert not is_smc(socket.create_connection(other.getsockname()))


def test_ranges_end_where_they_say(net):
    chance = random.Random(1)
    edges = [0, 1, 62, 63, 64, 65, 127, 128, 191, 192, 1000, 65471, 65472, 65534, 65535]
    with Namespace(net):
        for _ in range(50):
            text = "{}-{}\n".format(*sorted(chance.sample(edges, 2)))
            write_in(text)
            assert FILE.read_text() == text


def test_later_writes_add_to_the_first(net):
    with Namespace(net, "22"):
        write_in("80", "443\n", "8000-8002")
        assert FILE.read_text() == "80,443,8000-8002\n"


def test_long_list_may_be_cut_inside_an_item(net):
    with Namespace(net):
        for size in (512, 1024, 4096, 1 << 20):
            write_in("22")
            write_in(*cut(LONG, size))
            assert FILE.read_text() == f"{LONG}\n", size
        for command in ("echo", "/bin/echo", "printf", "cat <<<"):
            write_in("22")
            assert shell_writes(command, LONG) and FILE.read_text() == f"{LONG}\n", command


def test_list_that_ends_with_a_block(net):
    with Namespace(net):
        write_in("80,443".rjust(1024))
        assert FILE.read_text() == "80,443\n"


def test_short_reads_give_the_whole_list(net):
    with Namespace(net, "80,443,8000-8002"), open(FILE, "rb", buffering=0) as file:
        assert b"".join(iter(lambda: file.read(3), b"")) == b"80,443,8000-8002\n"


def test_bad_list_changes_nothing(net):
    with Namespace(net, "22"):
        short = [["80,http"], ["80-"], ["080"], ["80,65536"], ["80\n", "443\n", "2-1\n"]]
        long = [f"oops,{LONG}", f"{LONG},oops", f"{LONG},oops,{LONG}"]
        for pieces in short + [cut(text, size) for text in long for size in (4096, 1 << 20)]:
            assert errno_of(write_in, *pieces) == errno.EINVAL
            assert FILE.read_text() == "22\n"
        for text in long:
            assert not shell_writes("echo", text) and FILE.read_text() == "22\n"


if __name__ == "__main__":
    main(globals(), needs=needs(transport="d"))
