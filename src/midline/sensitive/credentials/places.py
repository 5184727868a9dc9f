"""Credentials with no label of their own, known by their place in a URL, a command or a file format."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from midline.sensitive.credentials.values import is_an_example, is_stand_in
from midline.sensitive.findings import Finding
from midline.sensitive.words import looks_random, spoken_share

_compiled = cache(re.compile)


class Place(NamedTuple):
    kind: str
    hints: Sequence[str]
    pattern: str
    """The last group that matches is the value."""
    check: Callable[[str], object] = bool

    def find(self, text: str) -> Iterator[Finding]:
        for match in _compiled(self.pattern).finditer(text):
            group = match.lastindex or 0
            if self.check(match[group]) and not is_stand_in(match[group][:256]):
                yield Finding(*match.span(group), self.kind, self.hints[0], match.start())


def _is_login(encoded: str) -> bool:
    try:
        return b":" in b64decode(encoded + "==") and looks_random(encoded)
    except ValueError:
        return False


def _is_no_port(password: str) -> bool:
    """In `host:8080/path@tag`, what follows the colon is no password."""
    return not re.match(r"\d{1,5}[/?#,]", password) or (len(password) >= 16 and spoken_share(password) < 0.4)


def _option(programs: str, option: str, user: str = "") -> Place:
    """An option that takes a password in these programs, and something else in others."""
    names = programs.split(",")
    command = rf"(?<![\w-])(?:{'|'.join(names)})(?![\w/:=])"
    command += rf"(?:[^\n|;&]|(?<=\\)\n|(?<=\\\r)\n|(?<=  )\|){{0,240}}?\s{option}"
    bare = r"""((?:(?<! )|(?!-))[^\s'"`\\][^\s'"`]{0,255}+)"""
    word = rf"""(?:'{user}([^'\n]{{1,256}})'|"{user}([^"\n]{{1,256}})"|{user}{bare})"""
    return Place("password", names, command + word)


_USER = r"""[^\s:'"]{0,128}:"""
_STRING = r"""(?:'([^'\n]{1,256})'|"([^"\n]{1,256})")"""

PLACES = (
    Place(
        "url_password",
        ["://"],
        r"""://(?!(?:user(?:name)?)?:(?:pass(?:word)?|pwd)@)[^\s:/"'?#]{0,128}:"""
        r"""([^\s"<>]{1,256}?)@(?![^\s/"'<>,]{0,64}@|[^\s.:"'<>,]{0,64}\w@[a-z])[\w\[$({/]""",
        _is_no_port,
    ),
    Place("url_password", ["://"], r"://([\w-]{20,256}):?@[\w.-]", looks_random),  # a token as the user
    Place(
        "url_password", ["@tcp(", "@unix("], r"""(?<![\w.-])[\w.-]{1,64}:([^\s"'/]{1,128})@(?:tcp|unix)\("""
    ),
    Place(
        "url_password",
        ["jdbc:oracle", "sqlplus"],
        r"(?:jdbc:oracle:\w+:|sqlplus (?:-\w+ )?)\w{1,64}/([^\s@]{1,128})@",
    ),
    Place("bearer_token", ["basic "], r"\bBasic ([A-Za-z0-9+/]{8,}+=*)", _is_login),
    Place("bearer_token", ["bearer "], r"(?a)\b[Bb]earer ([\w.~+/-]{12,}+=*)", looks_random),
    # .pgpass
    Place(
        "password",
        [":5", ":6", ":*:"],
        r"""(?m)(?:(?<![\w.*/-])|(?<=\d-))(?:\*|[A-Za-z][\w.-]{0,99}+|\d+\.[\d.]{5,13}):(?:[56]\d{3}|\*):"""
        r"""(?:\*|[A-Za-z_][\w-]{0,62}):(?:\*|[A-Za-z_][\w.@-]{0,62}):"""
        r"""((?:[^\s:\\"]|\\.| (?=\w)|"(?=\w)){1,256}+)(?=\r?$|")""",
    ),
    # curl's cookie jar
    Place("cookie", ["true\t", "false\t"], r"\t(?:TRUE|FALSE)\t\d{1,12}\t\S{1,128}\t(\S++)", looks_random),
    Place(
        "password",
        ["identified "],
        rf"(?i)(?:['\"`%]\s+|\buser \w+\s+)identified (?:with \w+ )?by (?:password )?{_STRING}",
    ),
    Place("password", ["pass:"], r"""-pass(?:in|out|word)? ["']?pass:([^\s"']{1,256})"""),  # OpenSSL
    Place("password", ["convertto-securestring"], rf"(?i)ConvertTo-SecureString (?:-String )?{_STRING}"),
    Place(
        "password",
        ["--password-stdin", "--with-token", "sudo -s"],
        rf"""echo (?:-n )?(?:{_STRING}|([^\s'"|]{{1,256}})) ?\|[^\n|]{{0,120}}"""
        r"(?:--password-stdin|--with-token|sudo -S)",
    ),
    Place(
        "password", ["chpasswd"], rf"""echo ["']?{_USER}([^\s'"|]{{1,256}})["']? ?\| ?(?:sudo )?chpasswd"""
    ),
    Place(
        "password",
        ["htpasswd"],
        r"""htpasswd -\w*b\w* (?:[^\s|>]{1,128} ){1,2}"""
        r"""["']?([^\s'"|>]{1,256})["']?[ \t]*(?:\n|\Z)""",
    ),
    # A user and a password as two arguments
    Place(
        "password",
        ["auth", "login(", "credential"],
        r"""(?:[aA]uth ?= ?[(\[]|(?:Auth|Authentication|\.login|Credentials?|[aA]uth|\.basic)\()"""
        rf"""(?:'[^'\n]{{0,128}}'|"[^"\n]{{0,128}}"|[\w.]{{0,30}}(?i:user|login|mail)\w{{0,8}})"""
        rf", ?{_STRING}",
    ),
    Place(
        "password", ["getconnection("], rf"""getConnection\([^,\n]{{1,200}},\s*[^,\n]{{1,80}},\s*{_STRING}"""
    ),
    # A fallback for a setting that is missing
    Place(
        "secret",
        [") or ", ") || ", ") ?? "],
        r"(?i:(?:password|secret|token|api_?key) ?= ?[\w.]{1,40}\([^()\n]{0,80}\) (?:or|\|\||\?\?) )"
        + _STRING,
        lambda value: not is_an_example(value),
    ),
    Place(
        "password",
        ["password"],
        r"(?i)password (?:\(\w{1,20}\)|(?:is generated )?for [^\s:]{1,80}): +"
        r"(?=\S{0,64}\d)(\S{6,128})\r?(?:\n|\Z)",
    ),
    Place("password", ['type="password"'], r'type="password"[^<>]{0,200}? value="([^"\n]{1,256})"'),
    Place("password", ["&quot;"], r"(?i)(?:password|secret|token|key)&quot;: ?&quot;([^\s&]{1,256})&quot;"),
    Place(
        "password",
        ["form-data"],
        r'(?i)form-data; name="[\w-]{0,40}(?:password|secret|token)"(?:\r?\n){2}([^\r\n]{1,256})',
    ),
    _option("secret set", "(?:--body[ =]|-b )"),
    _option("mysql,mysqldump,mysqladmin,mariadb,mariadb-dump,7z,unrar", "-p"),
    _option("sshpass", r"(?<=sshpass )-p ?"),
    _option("login,mongo,mongosh,mongodump,mongorestore,rabbitmqadmin", "-p "),
    _option("sqlcmd,bcp,mosquitto_pub,mosquitto_sub,ipmitool,zip,unzip", "-P "),
    _option("redis-cli,valkey-cli", "-a "),
    _option("ldapsearch,ldapadd,ldapmodify,ldapwhoami", "-w "),
    _option("curl", "(?:-[a-zA-Z]{0,4}[uU] ?|--(?:proxy-)?user[ =])", _USER),
    _option("http,https", "-a ", _USER),
    _option("smbclient", "-U ", r"""[^\s%'"]{1,128}%"""),
)

_COOKIES = re.compile(r"""(?i)(?:\bcookies?["']?\]?(?: ?[:=,] ?| )|\s-b )\[?["']?(?=[\w.-]{1,64}=)""")
_COOKIE = re.compile(r"""([\w.-]{1,64})(?:=(?:"([^"\s;]*+)"|([^\s;"'\\]*+)))?(; ?)?""")
_SESSION = re.compile(r"(?i)sess|sid\b|auth|token|jwt|secret|remember|login|identity|csrf")
_NOT_SECRET = re.compile(r"(?i)_(?:ga|gid|gcl|fbp|hj|pk_)|(?:expires|path|domain|max-age|samesite)\Z")


def in_cookie_headers(text: str) -> Iterator[Finding]:
    position = 0
    while header := _COOKIES.search(text, position):
        position = header.end()
        while cookie := _COOKIE.match(text, position):
            position, name = cookie.end(), cookie[1]
            group = 2 if cookie[2] else 3
            value = (cookie[group] or "")[:256]
            identifies = _SESSION.search(name) or looks_random(value, 16)
            if identifies and not _NOT_SECRET.match(name) and not is_stand_in(value):
                yield Finding(*cookie.span(group), "cookie", name, header.start())
            if not cookie[4]:
                break


_SECRET_KIND = re.compile(r"""\bkind"?: ?"?Secret\b""")
_DATA = re.compile(r"""\bdata"?: ?\{?""")
_DATA_ENTRY = re.compile(
    r"""(?:[^\n"]{0,8}\n[^\n]{0,120}?[ \t]|,? ?)"?([\w.-]{1,128})"?: ?"?"""
    r"""((?:[A-Za-z0-9+/]{4})++(?:[A-Za-z0-9+/]{2,3}=+)?)"""
    r"""(?:"|(?=\r?\n|\Z))"""
)


def in_kubernetes_secrets(text: str) -> Iterator[Finding]:
    """Every value under a Secret's `data`, whatever its key."""
    offset = 0
    for document in text.split("---\n"):
        position = 0 if _SECRET_KIND.search(document) else len(document)
        while data := _DATA.search(document, position):
            position = data.end()
            while (entry := _DATA_ENTRY.match(document, position)) and entry[1] not in ("kind", "type"):
                position = entry.end()
                yield Finding(
                    offset + entry.start(2),
                    offset + entry.end(2),
                    "secret",
                    entry[1],
                    offset + entry.start(1),
                )
        offset += len(document) + 4
