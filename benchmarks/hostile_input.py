"""Redaction on ordinary source code and on adversarial text, and refusals, under a 2 GiB memory cap."""

import random
import re
import resource
import sysconfig
import time
from collections import Counter
from pathlib import Path

import midline
from midline import Request, Tool, User
from midline.middlewares import Redact

ADVERSARIAL = [
    *("a", "1", " ", "@", "a@", "a.", "a@a.", "1 ", "+1", "\\", "<", "< ", "<ambient", "AA00 ", "4111 "),
    *(
        "sk-",
        "sk-a",
        "eyJ",
        "eyJaaaaaaaa.",
        "SG.",
        "token=",
        "token=a1",
        "Bearer ",
        "://",
        "://a:",
        "REDACTED_",
    ),
    *(
        "-----BEGIN PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY----- a",
        'signature":"',
        "AKIAIOSFODNN7EXAMPLE ",
    ),
]


def render(pipeline: midline.Pipeline, text: str) -> midline.Wire:
    return pipeline.render(Request("deepseek/deepseek-chat", [User([text, "Go on."])]))


def seconds(action, *arguments) -> float:
    begun = time.process_time()
    action(*arguments)
    return time.process_time() - begun


def false_positives() -> None:
    """Python's standard library, less its tests, has no real secrets. E-mail addresses in it are real."""
    library = Path(sysconfig.get_path("stdlib"))
    paths = [
        p
        for p in library.rglob("*.py")
        if not {"site-packages", "test", "idle_test"} & set(p.relative_to(library).parts)
    ]
    texts = [path.read_text("utf-8", "replace") for path in paths]
    print(f"{len(texts)} files, {sum(text.count(chr(10)) for text in texts):,} lines")
    for label, redact in ("default", Redact()), ("with a key", Redact(key="k")):
        found = Counter()
        for text in filter(str.strip, texts):
            for word in set(
                re.findall(
                    r"REDACTED_[A-Z_]+_[0-9a-f]{12}",
                    render(midline.Pipeline([redact]), text).request.messages[0].text,
                )
            ):
                found[word[9:-13].lower()] += 1
        print(f"  {label}: {dict(found)}")


def linearity() -> None:
    rng = random.Random(0)
    distinct = "".join(f"token={rng.randbytes(16).hex()} " for _ in range(30_000))
    texts = {repr(unit): unit * (2**20 // len(unit)) for unit in ADVERSARIAL} | {
        "distinct tokens": distinct[: 2**20]
    }
    pipeline = midline.standard(Redact(key="k"))
    for label, action in ("Redact", lambda text: render(pipeline, text)), ("scrub", midline.scrub):
        timings = {
            name: (seconds(action, text[: 2**18]), seconds(action, text)) for name, text in texts.items()
        }
        slowest = max(timings, key=lambda name: timings[name][1])
        steepest = max(large / small for small, large in timings.values() if large > 0.05)
        print(
            f"{label}: slowest {timings[slowest][1]:.2f} s a MiB ({slowest}); "
            f"4 times the text takes at most {steepest:.1f} times as long"
        )


def refusals() -> None:
    deep: dict = {}
    for _ in range(100_000):
        deep = {"a": deep}
    large = "x" * 257 * 2**20
    attempts = {
        "an archive of 257 MiB": lambda: midline.loads(large),
        "a request of 257 MiB": lambda: render(midline.standard(), large),
        "an archive nested 10 million deep": lambda: midline.loads("[" * 10**7),
        "a schema nested 100,000 deep": lambda: Tool("deep", parameters=deep),
        "a million messages": lambda: Request("openai/gpt-5.6", [User("Hi")] * 10**6),
    }
    for label, attempt in attempts.items():
        begun = time.process_time()
        try:
            attempt()
        except midline.LimitExceeded:
            print(f"{label}: refused in {time.process_time() - begun:.2f} s")
        else:
            raise AssertionError(f"{label} was accepted")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (600, 600))
    false_positives()
    linearity()
    refusals()
