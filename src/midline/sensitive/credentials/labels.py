"""Which names say that a secret follows."""

import re
from functools import lru_cache
from typing import NamedTuple

from midline.sensitive.words import word_set, words_of

KEYWORDS = (
    *("pass", "pw", "secret", "token", "auth", "key", "cred", "bearer"),
    *(
        "sig=",
        "signature=",
        "sessid",
        "sessionid",
        "salt",
        "hub_pat",
        "lab_pat",
        "ops_pat",
        "_pin",
        "pin=",
        "psk",
    ),
)
"""Every label has one of these in it."""
PLURALS = ("passwords", "secrets", "tokens", "keys")


class Label(NamedTuple):
    kind: str
    certain: bool
    """If not, the name is also used for harmless things, and only a random value after it counts."""


_PASSWORD = re.compile(r"pass(?:word|wd|phrase|code|wort)|(?<!old)pwd|pswd|psw|psk|(?:root|bind)pw")
_ENDS_IN_PASS = word_set(
    "bypass compass surpass encompass trespass overpass lowpass highpass bandpass getpass minipass"
)
# `password_b64` and `API_KEY_PROD` are still what their first part says.
_SUFFIXES = word_set(
    "b base data pem string str text value val plain plaintext raw hex json wo encoded confirm confirmation "
    "prod production dev development live test staging local old new previous current primary secondary v"
)
# A name that asks something about a secret, or acts on one, does not hold it.
_ABOUT = word_set(
    "has is use uses allow show hide enable disable need needs min max num no get check ask per"
)
_HARMLESS = {
    "token": word_set(
        "next page paging pagination continuation continue cursor idempotency idempotence request sync delta "
        "resume marker start starting end skip prev forward backward after before scroll sequence lock "
        "change cancel cancellation eos bos pad unk sep cls mask stop special last first unexpected "
        "key design color input output completion prompt cost"
    ),
    "key": word_set(
        "public pub publishable primary foreign sort partition hash range cache idempotency object row index "
        "unique group routing lookup site host translation project issue column field map metadata hot "
        "shortcut dedup dedupe state blob file item entry parent child gpg kms tag label message event"
    ),
    "pass": word_set(
        "first second third last final single render forward backward proxy fastcgi uwsgi grpc by on"
    ),
}
_SECRET_KEYS = word_set(
    "api secret private priv access account app application auth authentication encryption encrypt "
    "decryption signing master license licence subscription client consumer hmac jwt session shared "
    "preshared admin service role deploy webhook crypto cipher aes ssh tls ssl server write ingest "
    "ingestion integration security recovery unseal root functions pass"
)
_NAMES_A_SECRET = word_set("existing pull tls password ref")  # Kubernetes refers to a Secret by its name
_DOUBTFUL = word_set("sig signature salt pat creds")
_SESSIONS = word_set("phpsessid jsessionid")


@lru_cache(maxsize=4096)
def label_of(name: str) -> Label | None:
    """What the value of `name` is, or `None` if it is no secret."""
    words = [word for word in words_of(name) if not word.isdigit()]
    while len(words) > 1 and words[-1] in _SUFFIXES:
        words.pop()
    if not words:
        return None
    label = _by_last_word(name, words[-1], words[-2] if len(words) > 1 else "")
    if label and len(words) > 1 and words_of(name.rpartition(".")[2] or name)[:1] in ([w] for w in _ABOUT):
        return None
    # Other things can be named after the secret: `PASSWORD_ADMIN`, `TOKEN_GITHUB`, `secret_id`.
    return label or _by_earlier_word(words)


def _by_last_word(name: str, last: str, before: str) -> Label | None:
    stem = next((stem for stem in ("token", "key", "pass", "secret", "auth") if last.endswith(stem)), last)
    before = last.removesuffix(stem) or before
    if before in _HARMLESS.get(stem, ()):
        # Storage accounts have a primary key, and Vault's is no pagination token.
        return Label("secret", False) if before == "primary" else None
    if (found := _PASSWORD.search(last)) and found.end() == len(last):
        return Label("password", True)
    if stem in ("pass", "pw", "pin") and last not in _ENDS_IN_PASS:
        return Label("password", True) if stem != "pin" or name.isupper() else None
    if stem == "token":
        idempotency = before == "client" and not name.islower() and "_" not in name  # AWS's `ClientToken`
        return None if idempotency else Label("secret", True)
    if stem == "key":
        return Label("secret", before in _SECRET_KEYS)
    if stem == "secret":
        return Label("secret", before not in _NAMES_A_SECRET)
    if last in ("authorization", "bearer"):
        return Label("bearer_token", True)
    if last in ("credential", "credentials") or (stem == "auth" and before not in ("o", "un", "re", "no")):
        return Label("secret", True)
    if last in _SESSIONS:
        return Label("cookie", True)
    return Label("secret", False) if last in _DOUBTFUL else None


_ACCOUNTS = word_set("admin root readonly ro rw app master replica db ci")
_DESCRIBES = word_set(
    "id ids hash hashed digest sha md checksum fingerprint name names file path dir url uri endpoint arn ref "
    "type kind version accessor prefix hint length len count pattern regex re policy field header uuid etag"
)


def _by_earlier_word(words: list[str]) -> Label | None:
    if words[-2:] == ["secret", "id"]:  # Vault's is a secret, and AWS's is a name
        return Label("secret", False)
    if words[-1] in PLURALS:
        label = label_of("_".join(words).removesuffix("s"))
        return (label and label.certain and Label(label.kind, False)) or None
    if _DESCRIBES.isdisjoint(words) and len(words) > 1 and (label := label_of("_".join(words[:-1]))):
        certain = words[-1] in _ACCOUNTS
        return Label(label.kind, certain) if label.certain and words[-2] != "auth" else None
    return None
