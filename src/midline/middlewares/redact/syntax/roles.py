"""Telling what a piece of text is for: by the file it goes to, the name it has, or how it begins."""

import re
from collections.abc import Sequence

from midline.middlewares.redact.syntax.base import MARK, VALUE, Role, is_mark


def _rows(*rows: tuple[str, str]) -> Sequence[tuple[re.Pattern[str], str]]:
    return [(re.compile(pattern, re.IGNORECASE), syntax) for pattern, syntax in rows]


# A file's extension, or the language that a code block names.
_LANGUAGES = _rows(
    ("json[c5l]?|ipynb|tfstate|har", "json"),
    ("ya?ml", "yaml"),
    ("toml", "toml"),
    ("(?:dot)?env", "env"),
    ("(?:ba|z|k)?sh|shell|console|(?:bash|zsh|env)rc|z?profile|bash_[a-z]+|zshenv|zlogin", "shell"),
    ("pyi?|python3?", "python"),
    ("[cm]?[jt]sx?|javascript|typescript|node", "javascript"),
    ("sql|sqlite|p(?:ostgre)?sql|mysql", "sql"),
    ("go(?:lang)?|java|cs|csharp|c|h|cc|[ch]pp|rs|rust|swift|scala", "c"),
    ("kts?|kotlin|groovy|gradle|dart", "kotlin"),
    ("php|rb|ruby|pl|perl", "php"),
    ("tf|tfvars|hcl|terraform", "hcl"),
    ("psm?1|powershell|pwsh", "powershell"),
    ("xml|html?|plist|csproj|config|svg", "xml"),
    ("properties", "properties"),
    ("diff|patch", "patch"),
    (
        "dockerfile|makefile|mk|justfile|procfile|jenkinsfile|crontab|service|bat|cmd|fish|lua|r|exs?",
        "unsure",
    ),
)
# Whole names, which come before extensions.
_FILES = _rows(
    (r"\.env(?:[._-].+)?|\.dev\.vars", "env"),
    (r"(?:docker-)?compose(?:[.-].+)?\.ya?ml", "compose"),
    (r"dockerfile\..+", "unsure"),
)
_BEGINNINGS = _rows(
    (r"\*\*\* Begin Patch|diff --git |--- \S+.*\n\+\+\+ ", "patch"),
    (r"#!.*\b(?:ba|z|k)?sh\b", "shell"),
    (r"#!.*\bpython", "python"),
    (r"#!.*\bnode\b", "javascript"),
    (r"#!", "unsure"),
    (r"(?-i:(?:Set|Add|Get|New|Invoke|Write)-[A-Z][A-Za-z]+ (?:-|\S+ ['\"]))", "powershell"),
    (r"""\{\s*"|\[\s*["{]""", "json"),
    (
        r"(?-i:SELECT|select|WITH|PRAGMA|GRANT|BEGIN|SET|VALUES)\s|(?:select|update)\s[^.]*\b(?:from|set)\s"
        r"|(?:insert|replace) (?:or \w+ )?into\s|delete from\s|(?:create|alter) (?:user|role|table|login)\s",
        "sql",
    ),
    (
        r"(?-i:(?:\$ )?(?:[A-Z_]+=\S* )++[a-z./]|"
        r"(?:\$ )?(?:sudo|export|curl|wget|echo|printf|docker|kubectl|psql|mysql\w*"
        r"|ssh\w*|redis-cli|mongosh|aws|az|gcloud|gh|git|npm|npx|python3?|node|bash|sh|env|printenv) )",
        "shell",
    ),
)
# The key, flag, variable or function that a text is given to.
_NAMES = _rows(
    (
        r"(?:\w*_)?(?:cmd|script)|\w*commands?|command_?line|shell|bash|run|system|popen|get(?:status)?output",
        "shell",
    ),
    (r"exec(?:sync)?|check_(?:output|call)|shell_exec", "shell"),
    (r"sql|statement|stmt|execute(?:many|script)?|prepare", "sql"),
)
_PROSE_NAMES = re.compile(
    r"(?i)(?:\w*_)?(?:messages?|msg|title|subject|comment|description|prompt|task|question|summary|notes?"
    r"|reason|instructions?|explanation|justification|feedback|thought|plan|answer|caption)"
)
_MAY_BE_PROSE = re.compile(r"(?i)body|text|content")
_DATA_LINE = re.compile(
    r"""(?ix) \s*(?: \S* | (?:bearer|basic|token|bot|api-?key)\ \S+ | [\w.-]+\ *[:=].* | export\ .*
                   | [<{}\[\]#;"'].* | -\ \S+(?::\ \S+)? | -----[A-Z\ ]+----- )\s*"""
)
_SENTENCE = re.compile(r"(?m)^(?!\s*[#;]).*?(?:\b[^\W\d_]+,? ){3}|[\u0e00-\u0e7f\u3040-\u9fff]{2}")
_OTHER_FILE = re.compile(
    r"(?i)\.\w[\w.-]+|\w*(?:docker|make|proc|jenkins|just|caddy)file|readme|changelog"
    r"|.+\.(?:conf|cfg|cnf|ini|txt|log|csv|tsv|pem|key|crt|lock|md[xc]?|rst|adoc|example|sample|template|dist)"
)
_DOCUMENT = re.compile(
    r"""(?ix)
      \.(?:md[xc]?|markdown|rst|adoc|org|tex|html?|pdf|docx?|rtf)\Z
    | (?:\A|[/_-])(?:readme|changelog|changes|contributing|license|notes|todo|report|issue)(?:\.txt)?\Z
    | \.(?:example(?!\.(?:com|org|net))|sample|template|tmpl|tpl|dist|defaults)(?:\.\w+)?\Z
    | env[_-](?:template|tmpl|dist)\Z | (?:\A|/)template\.env\Z | /docs?/.{0,200}\.txt\Z
    | (?:\A|[/_-])(?:examples?|samples?)(?:[_-][\w-]++(?!\.(?:py|[jt]s|go|rs|java|rb)))?(?:\.\w+)?\Z
    | (?:\A(?:\./)?(?:docs?|examples?|samples?)/|/(?:docs?|examples?|samples?)/[^/]+\Z)
    """
)
_HEAD = 512


def _first(rows: Sequence[tuple[re.Pattern[str], str]], name: str) -> str | None:
    return next((syntax for pattern, syntax in rows if pattern.fullmatch(name)), None)


def syntax_of_language(name: str) -> str | None:
    return _first(_LANGUAGES, name)


def syntax_of_file(path: str) -> str | None:
    name = re.split(r"[/\\]", path)[-1]
    return _first(_FILES, name) or syntax_of_language(name.rpartition(".")[2])


def names_a_file(word: str) -> bool:
    """Whether a word has the name or the ending of a known kind of file."""
    name = word.rpartition("/")[2]
    return _OTHER_FILE.fullmatch(name) is not None or ("." in name and syntax_of_file(name) is not None)


def is_a_document(path: str) -> bool:
    """Whether a file is an example or a document, which is made to be shared."""
    return _DOCUMENT.search(path.replace("\\", "/")[-300:]) is not None


def syntax_of_text(text: str) -> str | None:
    head = text[:_HEAD].lstrip()
    return next((syntax for pattern, syntax in _BEGINNINGS if pattern.match(head)), None)


def role_of_file(path: str | None, text: str, *, replaces: bool) -> Role:
    """The role of `text` as the content of a file, whose name may not be known."""
    syntax = path and syntax_of_file(path)
    if not syntax and text.lstrip().startswith(("#!", "*** Begin Patch")):
        syntax = syntax_of_text(text)
    elif not syntax and path and (not names_a_file(path) or re.search(r"(?:\A|/)\.[\w-]+\Z", path)):
        # Its name says nothing, and it may well be run.
        lines = [line for line in text.split("\n", 64)[:64] if line.strip()]
        is_script = any(syntax_of_text(line) == "shell" for line in lines)
        syntax = "shell" if is_script else "env" if re.search(r"(?m)^[A-Z_][A-Z\d_]*=", text) else None
    return Role(syntax or "text", "file", path, is_document=True, replaces=replaces)


def role_of(name: str, text: str | None, otherwise: Role = VALUE) -> Role:
    """The role of `text` as the value of `name`. It is `None` where a command will give it."""
    if _PROSE_NAMES.fullmatch(name) or (
        _MAY_BE_PROSE.fullmatch(name) and (text is None or reads_as_prose(text))
    ):
        return otherwise._replace(place="prose")
    by_text, by_name = syntax_of_text(text or ""), _first(_NAMES, name)
    # `db.exec` and `db.run` take SQL, and a script says in its first line what it is.
    syntax = by_name if by_name and by_text in (None, "json") else by_text
    return Role(syntax) if syntax else otherwise


def reads_as_prose(text: str) -> bool:
    """Whether it is written for a reader, and is not a value, a header or lines of settings."""
    if is_mark(text) or syntax_of_text(text):
        return False
    lines = [line[:_HEAD] for line in MARK.sub("0", text).splitlines()]
    return not all(_DATA_LINE.fullmatch(line) and not _SENTENCE.search(line) for line in lines)
