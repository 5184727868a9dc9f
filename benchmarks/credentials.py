"""How many credentials the default pipeline masks, and how much else, beside detect-secrets.

    python benchmarks/credentials.py [SET.json ...]
    python benchmarks/credentials.py --suffixes .ts,.tsx [--show] FOLDER ...

The second form counts the masks in the files of each folder, and with `--show` prints them, to be read.

midline is credited only if no eight characters of a value are sent where it stood. detect-secrets is credited
if it flags any line of the value, since it reports lines and masks nothing.
"""

import argparse
import json
import sysconfig
import tempfile
import time
from pathlib import Path

import midline
from midline import Request, User
from midline.middlewares import Redact
from midline.sensitive.findings import joined
from midline.toolkit import find_credentials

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
    from detect_secrets.core.scan import scan_file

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


def in_folder(folder: Path, suffixes: list[str], show: bool) -> None:
    lines = count = 0
    for path in sorted(path for path in folder.rglob("*") if path.suffix in suffixes and path.is_file()):
        text = path.read_text("utf-8", "replace")
        findings = joined(find_credentials(text), rank=len)
        lines, count = lines + text.count("\n"), count + len(findings)
        for start, end, *_ in findings if show else ():
            before = text[max(0, start - 60) : start].rpartition("\n")[2].lstrip()
            print(f"  {path.name}: {before!r} {text[start:end][:60]!r}")
    print(f"{folder}: {count} masks in {lines:,} lines, {count / max(lines, 1) * 1e4:.2f} in 10,000")


def beside_detect_secrets(sets: list[Path]) -> None:
    from detect_secrets.settings import default_settings

    with default_settings() as settings:
        settings.disable_filters("detect_secrets.filters.common.is_ignored_due_to_verification_policies")
        for source in sets:
            recall(source)
        installed_libraries()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("credentials*.json"))
    )
    parser.add_argument("--suffixes", default=".ts,.tsx,.go,.rs,.java,.py,.yml,.yaml,.json,.po,.properties")
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    for folder in filter(Path.is_dir, options.paths):
        in_folder(folder, options.suffixes.split(","), options.show)
    if sets := [path for path in options.paths if not path.is_dir()]:
        beside_detect_secrets(sets)
