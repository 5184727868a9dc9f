"""Reading a call's arguments: which are a file's content, a command, a value or prose. Each kind is a row."""

import re
from collections.abc import Iterator

from midline.middlewares.redact.syntax import roles
from midline.middlewares.redact.syntax.base import TEXT, Inner, Role, has_mark, is_mark
from midline.middlewares.redact.syntax.data import Container, containers_in
from midline.sensitive.credentials.labels import label_of
from midline.sensitive.escapes import escape
from midline.sensitive.words import words_of

# A tool's kind is that of the first row that its name matches, as lower-case words with spaces between.
_TOOLS = (
    ("(?:pull|merge|feature) requests?|request review", "prose"),
    ("(?:write|edit) file", "file"),
    ("power ?shell|pwsh", "powershell"),
    ("bash|shell|terminal|tmux|stdin", "shell"),
    ("grep|glob|ripgrep|(?:search|find) (?:in )?files?|files? search|search replace", "local search"),
    ("browser|playwright|computer|puppeteer|fill|type|keys|https?|requests?|fetch|curl", "other"),
    ("issues?|pr|comments?|review|gists?|tickets?|report|feedback|notion|wiki|blog|page|calendar", "prose"),
    ("jira|linear|asana|trello|confluence|zendesk|teams|telegram|whatsapp|pastebin", "prose"),
    ("e?mail|gmail|draft|messages?|sms|slack|discord|chat|tweet|post|send|notify|publish|announce", "prose"),
    ("reply|respond|say|ask|tasks?|(?:sub)?agents?|delegate|handoff|transfer|translate", "prose"),
    ("memory|remember|notes?|todos?|think|plan", "prose"),
    ("(?:web)?search|google|bing|brave|tavily|perplexity|exa", "prose"),
    ("sql(?:ite)?|postgres(?:ql)?|mysql|database|db|bigquery|snowflake", "sql"),
    ("write|edit(?:or)?|replace|patch|append|save|files?", "file"),
    ("sh|zsh|command", "shell"),
    ("i?python|jupyter|code interpreter", "python"),
    ("javascript|js|node|typescript", "javascript"),
)
_DIALECTS = (("sqlite|postgres", "standard sql"), ("mysql|mariadb", "mysql"))

_CAPTIONS = ("description", "justification", "explanation", "reason")
PATH_KEY = re.compile(r"(?i)(?:\w*_|absolute|relative|target|notebook|file)?(?:paths?|file(?:s|_?name)?)")
"""The names of arguments that name a file."""
_CONTENT_KEY = re.compile(
    r"(?i)(?:\w*_|file|code)?(?:contents?|text|body|data|code|source|edit|lines?|value)"
)
_EDIT_KEY = re.compile(
    r"(?i)(?:old|new|insert)_?(?:str(?:ing)?|text|source|content)|replace(?:ment)?|search|old|new"
)
_NAME_KEY = re.compile("name|uri|target|dest(?:ination)?")
_LANGUAGE_KEY = re.compile("lang(?:uage)?")
_NO_PROSE_KEY = re.compile(r"(?i)ur[li]|headers|cmd|command|pattern")
_PATCH_KEY = re.compile(r"(?i)(?:diff|patch)(?:_?text)?")
_CODE_KEY = re.compile(r"(?i)code|source|input|script|expression|function|program|js|chars|query|q")
_SIGNS_OF_CODE = (
    (r"\b(?:const|let|var) \w+ ?=|\bawait tools\.|console\.log\(|require\(|\) ?=>", "javascript"),
    (r"(?m)^\s*(?:import \w[\w., ]*$|from [\w.]+ import |def \w+\(|print\()", "python"),
)


def read_arguments(tool: str, arguments: str) -> Iterator[Inner]:
    name = " ".join(words_of(tool))
    kind = next((kind for names, kind in _TOOLS if re.search(rf"\b(?:{names})\b", name)), "other")
    containers, others = containers_in(arguments)
    yield from others
    for container in containers:
        if any(has_mark(text) for _, text in container.strings):
            path, language = _argument(container, PATH_KEY), _argument(container, _LANGUAGE_KEY)
            path = path or (_argument(container, _NAME_KEY) if kind == "file" else None)
            for (key, text), usual in zip(container.strings, container.roles(TEXT), strict=True):
                if has_mark(text):
                    role = _role(_kind_for(kind, key, container), key, text, usual, path, language)
                    if role.syntax == "sql":
                        dialects = (dialect for names, dialect in _DIALECTS if re.search(names, tool.lower()))
                        role = role._replace(syntax=next(dialects, "sql"))
                    yield Inner(text, role, escape)


def acting_strings(arguments: str) -> list[tuple[str, str]]:
    """A call's strings with their keys, less those that only tell a person what the call is for."""
    containers, _ = containers_in(arguments)
    return [
        (key, text) for container in containers for key, text in container.strings if key not in _CAPTIONS
    ]


def _kind_for(kind: str, key: str, container: Container) -> str:
    """A tool's kind, for one argument. A URL is no prose, and a shell's list of words is no script."""
    if kind == "prose" and (_NO_PROSE_KEY.fullmatch(key) or _NO_PROSE_KEY.fullmatch(container.name)):
        return "other"
    return "other" if kind == "shell" and container.name else kind


def _role(kind: str, key: str, text: str, usual: Role, path: str | None, language: str | None) -> Role:
    """The role of one argument. `usual` is the one that its key and text would have in any JSON."""
    if kind == "prose":  # such a tool may still need a credential of its own
        return TEXT if is_mark(text) and label_of(key[-80:]) else TEXT._replace(place="prose")
    if usual.syntax == "patch" or _PATCH_KEY.fullmatch(key):
        return Role("patch", None, path)
    if kind == "file" and roles.names_a_file(key):
        return roles.role_of_file(key, text, replaces=True)
    is_for_a_file = kind == "file" or (path and (key.startswith("content") or roles.names_a_file(path)))
    is_content = is_for_a_file and _CONTENT_KEY.fullmatch(key) and not _EDIT_KEY.fullmatch(key)
    if is_content or (_EDIT_KEY.fullmatch(key) and (path or kind == "file")):
        return roles.role_of_file(path, text, replaces=bool(is_content))
    if usual.place == "prose":
        return usual
    if syntax := _syntax_of_code(kind, key, text, language):
        return Role(syntax)
    if usual.syntax == "shell" and kind == "powershell":
        return Role("powershell")
    if usual.syntax == "text" and kind != "local search" and roles.reads_as_prose(text):
        return usual._replace(place="prose")
    return usual._replace(is_document=True) if _CONTENT_KEY.fullmatch(key) else usual


def _syntax_of_code(kind: str, key: str, text: str, language: str | None) -> str | None:
    """The language of an argument that is a program, by what the call says and else by its text."""
    if not (_CODE_KEY.fullmatch(key) or (kind == "shell" and key in ("text", "keys", "args"))):
        return None
    if language:
        return roles.syntax_of_language(language) or "code"
    if kind in ("sql", "powershell", "python", "javascript"):
        return None if roles.syntax_of_text(text) == "json" else kind
    if key in ("query", "q") or is_mark(text):
        return None
    if syntax := next((syntax for signs, syntax in _SIGNS_OF_CODE if re.search(signs, text)), None):
        return syntax
    if kind == "shell" or roles.syntax_of_text(text) == "shell":
        return "shell"
    return None if key in ("input", "script", "chars") else "code"


def _argument(container: Container | None, keys: re.Pattern[str]) -> str | None:
    """The nearest argument with such a key, in an object or in those around it."""
    for _ in range(8):
        if container is None:
            break
        for key, text in () if container.is_list else container.strings:
            if keys.fullmatch(key):
                return text
        container = container.parent
    return None
