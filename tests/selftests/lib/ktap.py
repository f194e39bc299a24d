"""Prints results in KTAP, the kernel's format for test output."""


def begin(count: int) -> None:
    print(f"KTAP version 1\n1..{count}", flush=True)


def result(number: int, name: str, passed: bool) -> None:
    print(f"{'ok' if passed else 'not ok'} {number} {name}", flush=True)


def comment(text: str) -> None:
    print("\n".join(f"# {line}" for line in text.splitlines()), flush=True)
