"""How many credentials the default pipeline masks, and how much else, beside detect-secrets.

    python benchmarks/credentials.py [SET.json ...]

midline is credited only if no eight characters of a value are sent where it stood. detect-secrets is credited
if it flags any line of the value, since it reports lines and masks nothing.
"""

import json
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from detect_secrets.core.scan import scan_file
from detect_secrets.settings import default_settings

import midline
from midline import Request, User
from midline.middlewares import Redact

PIPELINE = midline.Pipeline([Redact()])


def masked(text: str) -> str:
    return (
        PIPELINE.render(Request("deepseek/deepseek-chat", [User([text, "Go on."])])).request.messages[0].text
    )


def masks_in(text: str) -> int:
    return masked(text).count("REDACTED_") - text.count("REDACTED_")


def is_masked(value: str, text: str, sent: str) -> bool:
    if len(value) < 16:  # it can be an ordinary word elsewhere in the file
        return sent.count(value) < text.count(value)
    rest = text.replace(value, "")
    pieces = (value[start : start + 8] for start in range(len(value) - 7))
    return value not in sent and not any(piece in sent and piece not in rest for piece in pieces)


def flagged_lines(path: Path) -> set[int]:
    return {secret.line_number for secret in scan_file(str(path))}


def lines_of(value: str, text: str) -> set[int]:
    lines, start = set(), -1
    while (start := text.find(value, start + 1)) >= 0:
        first = text.count("\n", 0, start) + 1
        lines.update(range(first, first + value.count("\n") + 1))
    return lines


def recall(source: Path) -> None:
    total = ours = theirs = clean = our_extra = their_extra = 0
    with tempfile.TemporaryDirectory() as folder:
        for file in json.loads(source.read_text("utf-8"))["files"]:
            text, path = file["text"], Path(folder, "file" + Path(file["name"].split()[0]).suffix)
            path.write_bytes(text.encode())
            sent, flagged = masked(text), flagged_lines(path)
            for value in file["secrets"]:
                total += 1
                ours += is_masked(value, text, sent)
                theirs += bool(flagged & lines_of(value, text))
            if not file["secrets"]:
                clean, our_extra, their_extra = (
                    clean + 1,
                    our_extra + masks_in(text),
                    their_extra + len(flagged),
                )
    print(f"{source.name}: of {total} credentials, midline masks {ours} and detect-secrets finds {theirs}")
    print(f"  in {clean} files with none: {our_extra} masks and {their_extra} findings")


def installed_libraries() -> None:
    """Most of what is found there are examples and test values, written as credentials are."""
    paths = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    paths = [path for path in paths if not {"midline", "detect_secrets"} & set(path.parts)]
    # detect-secrets would take half an hour for all of them.
    for label, sample in ("every file", paths), ("every tenth file", paths[::10]):
        texts = [path.read_text("utf-8", "replace") for path in sample]
        lines, size = sum(text.count("\n") for text in texts), sum(map(len, texts)) / 2**20
        counters = {"midline": lambda: sum(map(masks_in, texts))}  # noqa: B023
        if sample is not paths:
            counters["detect-secrets"] = lambda: sum(len(flagged_lines(path)) for path in sample)  # noqa: B023
        for name, count in counters.items():
            begun, found = time.process_time(), count()
            seconds = (time.process_time() - begun) / size
            print(
                f"{label}, {lines:,} lines, {name}: {found / lines * 1e4:.2f} in 10,000, {seconds:.2f} s/MiB"
            )


if __name__ == "__main__":
    with default_settings() as settings:
        settings.disable_filters("detect_secrets.filters.common.is_ignored_due_to_verification_policies")
        for source in map(Path, sys.argv[1:] or [Path(__file__).with_suffix(".json")]):
            recall(source)
        installed_libraries()
