"""Runs smcctl, and holds it to the form of its output."""

import json
import subprocess

NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}


def attempt(*arguments, **options):
    words = [word if isinstance(word, bytes) else str(word) for word in arguments]
    done = subprocess.run(["smcctl", *words], capture_output=True, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    lines = (done.stdout + done.stderr).split("\n")
    assert all(line.isprintable() for line in lines), f"unescaped text in {done}"
    return done


def smcctl(*arguments, **options):
    done = attempt(*arguments, **options)
    assert (done.returncode, done.stderr) == (0, ""), done
    return done.stdout


def listing(*arguments, **options):
    return json.loads(smcctl(*arguments, "--json", **options))


def assert_refused(arguments, exit_code, words, **options):
    done = attempt(*arguments, **options)
    assert (done.returncode, done.stdout) == (exit_code, ""), done
    assert done.stderr.startswith("smcctl: ") and done.stderr.count("\n") == 1, done
    assert words in done.stderr, done


def entry_of(sock, **options):
    """The connection's entry in `smcctl ss`."""
    ports = sock.getsockname()[1], sock.getpeername()[1]
    entries = listing("ss", "--port", ports[0], **options)
    (entry,) = (one for one in entries if (one["local_port"], one["peer_port"]) == ports)
    return entry


def doctor(*address):
    """Returns the findings of `smcctl doctor`, whose exit code must say if one is a problem."""
    done = attempt("doctor", "--json", *address)
    findings = json.loads(done.stdout)
    assert done.returncode == any(one["verdict"] == "problem" for one in findings), done
    return findings


def handshake(host, port):
    (finding,) = (one for one in doctor(f"{host}:{port}") if one["check"] == "handshake")
    return finding


def assert_doctor_names(host, port, words, fix):
    finding = handshake(host, port)
    assert finding["verdict"] == "problem", finding
    assert words in finding["text"] and fix in finding["fix"], finding
    return finding


def assert_ss_names(sock, words):
    entry = entry_of(sock)
    assert entry["transport"] == "TCP" and entry["reason"]["text"] == words, entry
    assert words in smcctl("ss", "--port", entry["local_port"])


def fallbacks(words):
    return sum(one["count"] for one in listing("stats")["fallbacks"] if one["text"] == words)
