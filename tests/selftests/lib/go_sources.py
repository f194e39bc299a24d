"""Reads a Go package's test sources, to find the tests that stay on this host."""

import ipaddress
import re

DECLARATION = re.compile(r"^(?=func |var |const |type )", re.MULTILINE)
STRING_OR_COMMENT = re.compile(
    r'"(?:\\.|[^"\\\n])*"|`[^`]*`|\'(?:\\.|[^\'\\\n])+\'|//.*|/\*(?s:.*?)\*/'
)
DOMAIN = re.compile(r"[a-z0-9-]\.(com|org|net|edu|gov|io|dev|tld|example|invalid|test|local)\b")
ADDRESS = re.compile(r"(?<![\d.])\d+(?:\.\d+){3}(?![\d.])|\b[23][0-9a-f]{3}:[0-9a-f:]*:[0-9a-f]+")
# In a request's text it is only data.
HOST_HEADER = re.compile(r"(?i)host: ?[\w.-]+")
# These ask the resolver for names of every shape.
LOOKUP = re.compile(r"Lookup|NoSuchHost|Resolve")


def is_outside(text):
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified)


def names_outside_host(string):
    string = HOST_HEADER.sub("", string)
    return bool(DOMAIN.search(string)) or any(map(is_outside, ADDRESS.findall(string)))


def declarations(source):
    """Gives each top-level declaration's names and words, and whether it names an outside host."""

    def reduced(found):
        is_string = not found[0].startswith("/")
        return " OUTSIDE " if is_string and names_outside_host(found[0]) else " "

    for text in DECLARATION.split(STRING_OR_COMMENT.sub(reduced, source))[1:]:
        is_group = re.match(r"(var|const) \(", text)
        names = re.findall(r"^\t(\w+)" if is_group else r"\A\w+ (\w+)", text, re.MULTILINE)
        words = set(re.findall(r"(?<![.\w])\w+", text))
        yield names, words, "OUTSIDE" in words


def all_declarations(package):
    sources = (file.read_text() for file in sorted(package.glob("*_test.go")))
    return [one for source in sources for one in declarations(source)]


def users_of(package, word):
    """Returns the names of the declarations that have `word` in them."""
    return {
        name for names, words, _ in all_declarations(package) if word in words for name in names
    }


def local_tests(package):
    """Returns the tests that name no outside host, even in a table or helper that they use."""
    found = all_declarations(package)
    outside = {name for names, _, is_named in found if is_named for name in names}
    while (
        more := {name for names, words, _ in found if words & outside for name in names} - outside
    ):
        outside |= more
    tests = {name for names, _, _ in found for name in names if re.match("Test[^a-z]", name)}
    return sorted(name for name in tests - outside - {"TestMain"} if not LOOKUP.search(name))
