"""What a value looks like by itself: generated, chosen by a person, or something ordinary."""

import re

from midline.sensitive.credentials.hints import compiled
from midline.sensitive.words import is_scrambled, looks_random, reads_as_words, spoken_share, words_of

_CHOSEN = re.compile(r"(?=[\W\d_]*+[^\W\d_])(?=[^\d!@#$%^&*+?~]*+(?:\d|..|(?<=\w)[!@#$%^&*]))\S{6,}")
_NAME_OR_NUMBER = re.compile(
    r"[a-z]++\d?(?:[-_./:]++(?:[a-z]++\d?|v?\d(?!\d)))++|[A-Z]++(?:_[A-Z\d]++)++|[\d.,]{1,7}|[\w-]++\.[a-z]{1,4}"
)
_CODE_LIKE = re.compile(
    r"[\w$.]++(?:[(\[<].*[)\]>(\[]|\?\.\S+)?!?[;,]|[\w$.]++[(\[<].*[)\]>]|[\w$]++(?:\.(?!\d)[\w$]++)++!?"
)
_TOKEN_ALPHABET = re.compile(r"(?a)[\w+/.~:|%!@#*-]++(?:=++[\w+/.~:|%!@#*-]*+){0,2}")
_PUBLIC = re.compile(r"0x[0-9a-fA-F]{40}|[A-Z]{1,4}[-\d]{1,10}[A-Z]?|[\d.:,/+-]+[A-Za-z%]{0,3}")
_THING = r"""(?x)
    # A standard or a product
      (?i:sha|md|aes|rsa|utf|base|pbkdf|argon|oauth|pkcs|ed|ipv|wpa|tls|ssl|ntlm|iso|rfc|cve|[hre]s|x|v|win|windows
         |ubuntu|python|php|office|chrome|firefox|safari|edge|server|outlook|issue|user|ticket
         |ora|error|u?int|float|fips|nist|fido|scram-sha|hmac-sha|latin|log|auth|sqlite)
      v?[-_\#]?\d{1,5}(?:[a-z]{0,3}|[-_./+\#A-Z][\w./+-]*)
    | [A-Z]{2,8}-\d+ | [\d.,+/-]+-?[a-z\u00c0-\u04ff-]*                       # a ticket, an amount
    | .*@[\w-]+\.[a-z.]{2,} | .*://.* | [\w/-]+(?:\.[\w-]+)*\.[a-z]{2,8}(?:[:/\#].*)? # an address, a file
    | [-/~.\[<{(%\\&].* | .*(?:[\[<{\\]|=[^=]|\w\(|%\d?\$?[sd]|::|\#[a-z]+[A-Z]).* # a flag, a path, code
    | (?:[A-Za-z][a-z]{2,}+)*+[A-Z]{0,8}+\d{1,3}(?:[A-Z][a-z]{2,}+)+ | [a-z]+(?:_[a-z]+\d*)+  # an identifier
    """


# How long words end, or the names of products and fields
_LONG_WORD = re.compile(
    r"(?i).*(?:ion|ment|ing|ed|ly|ble|[st]ive|ness|ity|al|ous|er|or|[ae]n[ct][ey]?|ship|ture|ic|ism|ist|ary|ory"
    r"|ogy|phy|[il]ate|i[sz]e|ful|less|search|base|work|point|space|flow)s?|.*(?:pass|secret|token|admin|user).*"
)


def names_a_thing(value: str) -> bool:
    """Whether a word with digits or symbols is a known kind of name: `sha256`, `8-digit`, `db1.example`."""
    value = value[:256]
    return compiled(_THING).fullmatch(value) is not None and not (is_scrambled(value) or _is_shuffled(value))


def _is_shuffled(value: str) -> bool:
    """Whether capitals, small letters and digits take turns in it as only a generator makes them."""
    if len(value) < 10 or not re.fullmatch(r"(?a)[A-Z\d]+|(?=.*[A-Z])[\w+/%-]+=*", value):
        return False
    return len(words_of(value)) * 3 >= len(value) and spoken_share(value) < 0.4


def could_be_a_word(letters: str) -> bool:
    """Whether a run of letters is short, or built as long words are, and so may not be made up."""
    return len(letters) < 12 or _LONG_WORD.fullmatch(letters) is not None


def looks_chosen(value: str) -> bool:
    """Whether it is built as people build passwords, of letters with digits or symbols: `Kumo4821x`."""
    return _CHOSEN.fullmatch(value, 0, 256) is not None and not _NAME_OR_NUMBER.fullmatch(value, 0, 256)


def looks_generated(value: str) -> bool:
    """Whether it is a random token, and not a wallet's address, a ticket's number or an amount."""
    value = value[:256]
    if not _TOKEN_ALPHABET.fullmatch(value):
        return is_scrambled(value)
    if value.isalpha() and value.islower() and sum(map(value.count, "aeiou")) * 3 > len(value):
        return False  # words that are run together
    if value.isalpha() and len(value) < 16:
        return _is_shuffled(value)
    return not _PUBLIC.fullmatch(value) and looks_random(value[:64])


def looks_secret(value: str) -> bool:
    """Whether it looks chosen or generated, so that thin evidence around it is enough."""
    return (looks_chosen(value) or looks_generated(value)) and not names_a_thing(value)


def might_be_ordinary(value: str) -> bool:
    """Whether it could also be a word, a name, a number or code, and so mean something else elsewhere."""
    value = value[:256]
    if len(value) < 4:
        return True
    if value.isalpha() and len(value) >= 12:
        return could_be_a_word(value) if len(words_of(value)) == 1 else spoken_share(value) == 1
    has_many_symbols = len(value) >= 8 and " " not in value and len(set(re.findall(r"[^\w./:-]", value))) > 2
    if (has_many_symbols or looks_chosen(value)) and (value.isalnum() or not _CODE_LIKE.fullmatch(value)):
        return False
    is_long = re.fullmatch(r"[a-z]+(?:[ -][a-z]+){3,}|\d{8,}", value)  # a passphrase, or a long number
    return not is_long and reads_as_words(value)
