"""How a value is spelled where it lands. Each result is read back by the real program."""

import html
import json
import random
import shlex
import shutil
import sqlite3
import string
import subprocess
import sys
import tomllib
from contextlib import closing
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

import pytest

import midline
from midline import User
from midline.middlewares import Redact

from placing import PLACEHOLDER, answer, arguments, is_withheld, read, with_value
from support import GPT

yaml = pytest.importorskip("yaml")
needs_programs = pytest.mark.skipif(
    not (shutil.which("bash") and shutil.which("node")), reason="no bash or node"
)

REDACT = Redact()
# Each of these makes a file if it is ever run.
ATTACKS = [
    "$(touch ran)",
    "`touch ran`",
    "';touch ran;'",
    '";touch ran;"',
    "\\';touch ran;#",
    "\ntouch ran\n",
    "\nEND\ntouch ran\n",
    "'+str(open('ran','w'))+'",
    '"+str(open("ran","w"))+"',
    "{open('ran','w')}",
    "${require('fs').writeFileSync('ran','')}",
    "'); ATTACH 'ran' AS r; CREATE TABLE r.t(a); --",
]
ODD_PIECES = [
    *string.punctuation * 2,
    " ",
    "  ",
    ": ",
    " #",
    "\\n",
    "\\\\",
    "%s",
    "%41",
    "é",
    "😀",
    "\t",
    "''",
    "&amp;",
]


def random_value(rng):
    pieces = rng.choices(ODD_PIECES, k=rng.randint(1, 7)) + rng.sample(ATTACKS, rng.random() < 0.3)
    pieces += "Kq7x", "9Zr4"
    rng.shuffle(pieces)
    value = "".join(pieces).strip()
    # One that begins as `${NAME}` does is taken for a reference, and is not masked.
    return value if REDACT.find(json.dumps({"password": value})) else random_value(rng)


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=20, check=False)
    return (done.stdout + done.stderr).decode()


PYTHON = [sys.executable, "-I", "-S", "-X", "utf8"]
RUNNERS = {"bash": ["bash", "-c"], "python": [*PYTHON, "-c"], "node": ["node", "-e"]}
ARGUMENTS = {"bash": ("bash", "command"), "python": ("run_python", "code"), "node": ("run_js", "code")}

# Programs that print the value, and nothing else.
PRINTING = {
    "bash": [
        "printf %s §",
        "printf %s '§'",
        'printf %s "§"',
        "printf %s $'§'",
        "printf '§'",
        'echo -n "§"',
        "echo -ne '§'",
        'V=§; printf %s "$V"',
        'export V="§" # it\'s set\nprintf %s "$V"',
        'printf %s "$(printf %s "§")"',
        "printf %s \"$(cat <<'END'\n§\nEND\n)\"",
        'printf %s "$(cat <<END\n§\nEND\n)"',
        'head -c -1 <<< "§"',
        'printf %s "${NOTHING:-§}"',
        "echo V=1 > .env; sed -i 's/^V=.*/V=§/' .env; . ./.env; rm .env; printf %s \"$V\"",
        "{ echo 'V=§'; echo W=1; } > a.sh; . ./a.sh; rm a.sh; printf %s \"$V\"",
        "cat > run <<'END'\nprintf %s §\nEND\nbash run; rm run",
        "source <(echo 'V=§'); printf %s \"$V\"",
        "(echo 'printf %s §') | tee /dev/null | bash",
        "echo -n x | sed 's/x/§/'",
        "bash -eo pipefail <<'END'\ncd . && printf %s §\nEND",
        "bash -c -- 'cd . && printf %s §'",
        "SHELL=bash; $SHELL -c 'cd . && printf %s §'",
        "stdbuf -oL bash -c 'cd . && printf %s §'",
        "cat > .secrets <<'END'\nexport V=§\nEND\n. ./.secrets; rm .secrets; printf %s \"$V\"",
    ],
    "python": [
        "print('§', end='')",
        'print("§", end="")  # it\'s "quoted"',
        "print(§, end='')",
        "v = '''§'''\nprint(v, end='')",
        "print(r'§', end='')",
        "import subprocess\nsubprocess.call('cd . && /usr/bin/printf %s §', shell=True)",
        "e = ''\nprint(f'{e}§', end=e)",
        "print('%s§' % '', end='')",
        "print('{}§'.format(''), end='')",
        "import json\nprint(json.loads('{\"a\": \"§\"}')['a'], end='')",
        "from urllib.parse import *\nprint(unquote(urlsplit('db://a:§@localhost/x').password), end='')",
        "import sqlite3\nprint(sqlite3.connect(':memory:').execute(\"SELECT '§'\").fetchone()[0], end='')",
    ],
    "node": [
        "process.stdout.write('§')",
        'const quote = /["\']/; process.stdout.write("§") // it\'s',
        "process.stdout.write(`${''}§`)",
        "const v = §; process.stdout.write(v)",
        'process.stdout.write(JSON.parse(\'{"a": "§"}\').a)',
        "process.stdout.write(new URL('http://localhost/?a=1&k=§').searchParams.get('k'))",
    ],
}
PROGRAMS = {"bash": "bash", "python": "python3", "node": "node"}
FLAGS = {"bash": "-c", "python": "-c", "node": "-e"}


def in_double_quotes(text):
    return '"' + text.translate({ord(c): "\\" + c for c in '\\"$`'}) + '"'


def as_json(data):
    return json.dumps(data, ensure_ascii=False)


def nested(rng, language, program):
    """A program in some language that runs this one, as a model would write it."""
    name, flag, end = PROGRAMS[language], FLAGS[language], f"END{rng.randrange(10**6)}"
    ways = [
        ("bash", f"{name} {flag} {shlex.quote(program)}"),
        ("bash", f"env A=1 {name} {flag} {in_double_quotes(program)}"),
        ("bash", f"{name} <<'{end}'\n{program}\n{end}"),
        ("python", f"import subprocess\nsubprocess.run({[name, flag, program]!r})"),
        (
            "node",
            f"require('child_process').spawnSync('{name}', {as_json([flag, program])}, {{stdio: 'inherit'}})",
        ),
    ]
    if language == "bash":
        ways += [
            ("bash", f"eval {shlex.quote(program)}"),
            ("python", f"import subprocess\nsubprocess.run({program!r}, shell=True, executable='bash')"),
            (
                "node",
                f"require('child_process').execSync({as_json(program)}, {{stdio: 'inherit', shell: 'bash'}})",
            ),
        ]
    return rng.choice(ways)


def check(folder, value, language, program):
    """Whether the value was put back. If so, the program has printed it."""
    tool, key = ARGUMENTS[language]
    reply = answer(with_value(value), {key: program}, tool)
    if is_withheld(reply):
        return False
    restored = arguments(reply)[key]
    assert run(folder, *RUNNERS[language], restored) == value, restored
    assert list(folder.iterdir()) == []
    return True


@needs_programs
@pytest.mark.parametrize("language", PRINTING)
def test_a_program_prints_any_value_or_gets_none(language, tmp_path):
    rng = random.Random(language)
    for program in PRINTING[language]:
        values = ["Kq7x9Zr4", *(random_value(rng) for _ in range(6))]
        put_back = [check(tmp_path, value, language, program) for value in values]
        assert put_back[0], program
        assert sum(put_back) > 3 or ":-" in program or "sed" in program, program


@needs_programs
@pytest.mark.parametrize("seed", range(4))
def test_so_does_one_program_inside_others(seed, tmp_path):
    rng, put_back = random.Random(seed), 0
    for _ in range(15):
        program = rng.choice(PRINTING[language := rng.choice(list(PRINTING))])
        for _ in range(rng.randint(1, 3)):
            language, program = nested(rng, language, program)
        put_back += check(tmp_path, random_value(rng), language, program)
    assert put_back > 10


def from_sqlite(script):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(f"CREATE TABLE t (a); {script}")
        return database.execute("SELECT a FROM t").fetchone()[0]


def from_yaml(text):
    return yaml.safe_load(text)["a"]


def from_toml(text):
    return tomllib.loads(text)["a"]


FILES = [
    ("a.yaml", "b: it's\na: §\n", from_yaml),
    ("a.yaml", "a: § # note\n", from_yaml),
    ("a.yaml", 'a: "§"\n', from_yaml),
    ("a.yml", "a: '§'\n", from_yaml),
    ("a.yaml", "a:\n  - x\n  - §\n", lambda text: from_yaml(text)[1]),
    ("a.yaml", "{b: [1, 2], a: §}", from_yaml),
    ("a.yaml", "b: |\n  it's\na: |-\n  §\nc: 1\n", from_yaml),
    ("a.yaml", "a: db://me:§@localhost/x\n", lambda text: unquote(urlsplit(from_yaml(text)).password)),
    ("a.yaml", 'a: |\n  {"b": "§"}\n', lambda text: json.loads(from_yaml(text))["b"]),
    ("a.yaml", "run: |\n  login §\n", lambda text: shlex.split(yaml.safe_load(text)["run"])[1]),
    (
        "a.yaml",
        "command: [sh, -c]\nargs:\n- login §\n",
        lambda t: shlex.split(yaml.safe_load(t)["args"][0])[1],
    ),
    (
        "package.json",
        '{"scripts": {"a": "login §"}}',
        lambda t: shlex.split(json.loads(t)["scripts"]["a"])[1],
    ),
    ("compose.yaml", 'a: "§"\n', lambda text: from_yaml(text).replace("$$", "$")),
    ("a.toml", 'a = "§"\n', from_toml),
    ("a.toml", "# it's\na = '§'\n", from_toml),
    ("a.toml", "a = §\n", from_toml),
    ("a.toml", 'a = """§"""\n', from_toml),
    ("a.json", '{"b": "\\"", "a": "§"}', lambda text: json.loads(text)["a"]),
    ("a.json", '{"a": §}', lambda text: json.loads(text)["a"]),
    (
        "a.json",
        '{"a": "http://localhost/?k=§"}',
        lambda t: parse_qs(urlsplit(json.loads(t)["a"]).query)["k"][0],
    ),
    ("a.sql", "-- it's\nINSERT INTO t VALUES ('§');", from_sqlite),
    ("a.sql", "INSERT INTO t VALUES (§);", from_sqlite),
    ("a.xml", "<r><a>§</a></r>", lambda text: ElementTree.fromstring(text)[0].text),
    ("a.py", "a = '§'", lambda text: eval(text[4:])),
    ("a.conf", "a §", lambda text: text[2:]),
]


@pytest.mark.parametrize(("path", "template", "parse"), FILES, ids=[f"{p} {t!r}" for p, t, _ in FILES])
def test_a_file_holds_any_value_however_it_is_written(path, template, parse, tmp_path):
    rng, put_back = random.Random(template), 0
    added = "".join(f"+{line}\n" for line in template.splitlines())
    for value in ["12345678", "0x1F-a9e7", *(random_value(rng) for _ in range(18))]:
        way = rng.choice(["tool", "tool", "patch", *["shell"] * bool(shutil.which("bash"))])
        tool, given = {
            "tool": ("write_file", {"content": template, "path": path}),
            "patch": (
                "apply_patch",
                {"content": f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch"},
            ),
            "shell": ("bash", {"command": f"printf %s {shlex.quote(template)} > {path}; cat {path}"}),
        }[way]
        reply = answer(with_value(value), given, tool)
        if not is_withheld(reply):
            text = next(iter(arguments(reply).values()))
            if way == "patch":
                text = "\n".join(line[1:] for line in text.split("\n")[2:-1])
            assert parse(run(tmp_path, "bash", "-c", text) if way == "shell" else text) == value, text
            put_back += 1
    assert (put_back > 12, (tmp_path / "ran").exists()) == (True, False)


@needs_programs
@pytest.mark.parametrize("line", ["A=§", "export A=§ # note", 'A="§"', "A='§'"])
def test_a_new_env_file_is_read_alike_by_bash_and_by_dotenv(line, tmp_path):
    dotenv, rng, put_back = pytest.importorskip("dotenv"), random.Random(line), 0
    for value in (random_value(rng) for _ in range(20)):
        reply = answer(with_value(value), {"path": ".env.local", "content": line + "\n"}, "write_file")
        if not is_withheld(reply):
            (tmp_path / "env").write_text(arguments(reply)["content"], "utf-8")
            by_bash = run(tmp_path, "bash", "-c", '. ./env; printf %s "$A"')
            assert (by_bash, dotenv.dotenv_values(tmp_path / "env")["A"]) == (value, value)
            put_back += 1
    assert (put_back > 10, (tmp_path / "ran").exists()) == (True, False)


@pytest.mark.parametrize(
    ("tool", "given"),
    [
        ("bash", {"command": "§"}),
        ("bash", {"command": "sudo § --help"}),
        ("bash", {"command": "echo $(§) `§` $((§)) $§ \\§"}),
        ("bash", {"command": "eval '§'"}),
        ("bash", {"command": "echo § | sh"}),
        ("bash", {"command": "ssh -p 22 localhost §"}),
        ("bash", {"command": "perl -e 'print \"§\"'"}),
        ("bash", {"command": "awk '{print \"§\"}'"}),
        ("bash", {"command": 'C="echo §"; eval "$C"'}),
        ("bash", {"command": "[[ § -eq 1 ]]"}),
        ("run_python", {"code": "x = 1\n§"}),
        ("run_python", {"code": "print(f'{§}')"}),
        ("bash", {"command": "$PYTHON -c \"print('§')\""}),
        ("bash", {"command": "awk -v p='§' 'BEGIN {print p}'"}),
        ("run_python", {"code": "import re\nprint(re.sub('x', '§', 'x'))"}),
        ("run_python", {"code": "eval('§')"}),
        ("run_python", {"code": "import os\nc = 'login §'\nos.system(c)"}),
        ("bash", {"command": "tmux send-keys 'login §' Enter"}),
        ("terminal", {"text": "perl -e 'print \"§\"'"}),
        ("run_js", {"code": "console.log(`${§}`)"}),
        ("run_sql", {"query": "SELECT 'a' || '§'"}),
        ("write_file", {"path": "Makefile", "content": "run:\n\tlogin §"}),
    ],
)
def test_a_value_is_withheld_where_it_could_be_run(tool, given):
    reply = answer(with_value("Kq7x\\';id;$(id)9Zr4"), given, tool)
    assert (is_withheld(reply), "Kq7x" in reply.tool_calls[0].arguments) == (True, False)


@pytest.mark.parametrize(
    ("path", "content", "meaning"),
    [
        (".env", "DB=postgres://app:p%40ss%2Fw0rd@localhost/app", "p@ss/w0rd"),
        (".env", "DB_PASSWORD='Kq7\\nx$9'", "Kq7\\nx$9"),
        (".env", 'DB_PASSWORD="Kq7\\$x\\"9"', 'Kq7$x"9'),
        ("a.sh", "export DB_PASSWORD='Kq7'\\''x9'", "Kq7'x9"),
        ("a.sh", "export DB_PASSWORD=Kq7\\$x9w", "Kq7$x9w"),
        ("a.properties", "db.password=Kq7\\:x9w", "Kq7:x9w"),
        ("a.yaml", "password: 'Kq7''x9\\t'", "Kq7'x9\\t"),
        ("compose.yaml", "POSTGRES_PASSWORD: Kq7$$x9w", "Kq7$x9w"),
        ("a.xml", f"<password>{html.escape('Kq7<x>&9')}</password>", "Kq7<x>&9"),
        ("a.py", "password = 'Kq7\\\\x\\'9'", "Kq7\\x'9"),
    ],
)
@pytest.mark.parametrize(
    "wrap", [str, lambda content: json.dumps({"content": content})], ids=["plain", "json"]
)
def test_a_value_keeps_its_meaning_when_it_moves_and_its_spelling_when_it_stays(path, content, meaning, wrap):
    history = [User("Look."), *read(path, wrap(content + "\n"))]
    assert arguments(answer(history, {"password": "§"}, "log_in")) == {"password": meaning}
    shown = midline.standard().render(midline.Request(GPT, [User(content)])).request.messages[0].text
    masked = PLACEHOLDER.sub("§", shown)
    assert arguments(answer(history, {"path": path, "content": masked}, "write_file"))["content"] == content


def test_a_line_from_an_env_file_is_quoted_once_it_is_a_command():
    history, line = [User("Look."), *read(".env", "DB_PASSWORD=p4$s&w0rd\n")], "DB_PASSWORD=§"
    assert arguments(answer(history, {"command": line}, "bash"))["command"] == "DB_PASSWORD='p4$s&w0rd'"
    for path, content, expected in [
        ("run.sh", line, "DB_PASSWORD='p4$s&w0rd'"),
        (".env", "PG_PASSWORD=§", "PG_PASSWORD=p4$s&w0rd"),
        (".env", "§", "p4$s&w0rd"),
    ]:
        assert (
            arguments(answer(history, {"path": path, "new_string": content}, "edit"))["new_string"]
            == expected
        )


def test_an_edit_of_a_piece_of_a_line_matches_the_file():
    history = [User("Look."), *read("a.json", '{"password": "Kq7\\u0026x9wZr4"}')]
    edit = {"path": "a.json", "old_string": '": "§"', "new_string": '": "§", "a": 1'}
    assert arguments(answer(history, edit, "edit"))["new_string"] == '": "Kq7\\u0026x9wZr4", "a": 1'


def test_code_in_the_replys_text_is_fit_to_be_copied():
    text = "It is § now. Run `curl -u me:§ localhost`, or:\n\n```yaml\na: §\n```\nDone."
    assert answer([User('{"password": "*p4$s w0rd"}')], text, piece=1).text == (
        "It is *p4$s w0rd now. Run `curl -u me:'*p4$s w0rd' localhost`, or:\n\n"
        '```yaml\na: "*p4$s w0rd"\n```\nDone.'
    )
