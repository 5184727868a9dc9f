"""A long text is searched a window at a time, with the same results as in one search."""

import base64
import random
import re

import pytest

import midline
from midline import Request, User
from midline.middlewares import Redact
from midline.sensitive import findings

from support import GPT

PATTERNS = r"(?<![ab])a+b?", r"ab(?! )", r"(?m)^b[ab ]*$", r"a{3,}+(?!b)"


@pytest.mark.parametrize("seed", range(4))
def test_windows_give_the_matches_of_one_search(seed, monkeypatch):
    chance = random.Random(seed)
    for _ in range(100):
        runs = (chance.choice("aab \n") * chance.choice([1, 1, 2, 3, 30]) for _ in range(40))
        text, pattern = "".join(runs), re.compile(chance.choice(PATTERNS))
        literals = findings.Literals(["a" * chance.randrange(1, 20), "ab", "b \n", "aaab"])
        whole = list(literals(text))
        with monkeypatch.context() as patch:
            patch.setattr(findings, "_WINDOW", chance.randrange(1, 40))
            patch.setattr(findings, "_REACH", 4)
            assert list(literals(text)) == whole
            spans = [match.span() for match in findings.short_matches(pattern, text)]
            assert spans == [match.span() for match in pattern.finditer(text)]


@pytest.mark.parametrize("before", [2**17 - 60, 2**17 - 30, 2**17 - 8])
def test_values_are_masked_across_a_windows_edge(before):
    values = "ann.lee@example.com", "Tr0ub4dor-9!xq", "'Tr0ub4'\"dor-9!xq\""
    text = ("é word " * before)[:before] + " " + " ".join(values)
    wire = midline.Pipeline([Redact(key="a key")]).render(
        Request(GPT, [User([f"password={values[1]}", text])])
    )
    assert not re.search("ann|lee|Tr0|xq", wire.request.messages[0].text)
    assert wire.request.messages[0].text.count("word ") == text.count("word ")


@pytest.mark.parametrize("width", [76, 10**9], ids=["in lines", "unbroken"])
def test_base64_is_not_taken_for_a_sentence_about_a_password(width):
    encoded = base64.b64encode(random.Random(19).randbytes(1_500_000)).decode()
    text = "\n".join(encoded[start : start + width] for start in range(0, len(encoded), width))
    assert Redact().find(f"Decode this: {text}") == []


def test_a_huge_value_is_masked_where_it_is_repeated():
    value = random.Random(1).randbytes(40_000).hex()
    wire = midline.standard().render(Request(GPT, [User([f"password={value}", f"It was {value} then."])]))
    assert value[:40] not in wire.content.decode()
