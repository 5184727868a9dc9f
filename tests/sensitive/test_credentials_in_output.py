"""Credentials in a tool's result whose label is only in the call. All values are made up."""

import json

import pytest

from midline.sensitive.credentials import find_in_output

DRESSINGS = {
    "bare": lambda text: text,
    "a line": lambda text: text + "\n",
    "crlf": lambda text: text.replace("\n", "\r\n") + "\r\n",
    "colour": lambda text: f"\x1b[32m{text}\x1b[0m\n",
    "codex": lambda text: (
        "Chunk ID: 9f3a1c\nWall time: 0.0512 seconds\nProcess exited with code 0\n"
        f"Original token count: 6\nOutput:\n{text}\n"
    ),
    "gemini": lambda text: f"Output: {text}\nProcess Group PGID: 48211",
    "numbered": lambda text: "".join(f"{n:6}\t{line}\n" for n, line in enumerate(text.split("\n"), 1)),
    "json": lambda text: json.dumps({"stdout": text + "\n", "stderr": "", "exit_code": 0}),
    "json, stripped": lambda text: json.dumps({"output": text, "metadata": {"exit_code": 0}}),
    "tags": lambda text: f"<returncode>0</returncode>\n<output>\n{text}\n</output>",
}


def shell(command):
    return "bash " + json.dumps({"command": command})


def values(call, output):
    return [finding.value_in(output) for finding in find_in_output(call, output)]


@pytest.mark.parametrize(
    "call",
    [
        *map(
            shell,
            [
                "echo $DB_PASSWORD",
                'cd /srv && source .env && echo "${DB_PASSWORD:-unset}"',
                "printf %s $DB_PASSWORD | base64",
                "printf '%s\\n' \"$API_TOKEN\"",
                "docker compose exec -T db printenv POSTGRES_PASSWORD",
                "kubectl exec web-0 -- sh -c 'echo $SMTP_PASS'",
                "$env:DB_PASSWORD",
                "Write-Output $env:API_KEY",
                "echo %DB_PASSWORD%",
                "gh auth token",
                "echo $(gcloud auth print-access-token)",
                "az account get-access-token --query accessToken -o tsv",
                "az storage account keys list -n a --query '[0].value' -o tsv",
                "aws ecr get-login-password --region eu-west-1",
                "aws secretsmanager get-secret-value --secret-id prod/db --query SecretString --output text",
                "aws configure get aws_secret_access_key",
                "kubectl -n a get secret db -o jsonpath='{.data.password}' | base64 -d; echo",
                "vault kv get -field=password secret/db",
                "terraform output -raw db_password",
                "curl -s localhost:8080/login | jq -r .access_token",
                "jq -r '.db.password' config.json 2>/dev/null",
                "grep DB_PASSWORD .env | cut -d= -f2",
                "pass show work/db",
                "op read op://prod/db/credential",
                "security find-generic-password -s db -w",
                "sudo cat /var/lib/jenkins/secrets/initialAdminPassword",
                "cat ~/.vault-token",
                "node -p process.env.API_KEY",
                "node --print \"process.env['API_KEY']\"",
                "redis-cli -h cache CONFIG GET masterauth",
                "psql -tAc 'select password from users limit 1'",
                'mysql app -Ne "SELECT u.api_key FROM users u WHERE id = 1;"',
                "python -c \"import os; print(os.environ['DB_PASSWORD'])\"",
            ],
        ),
        'shell {"cmd": ["bash", "-lc", "printenv API_TOKEN"]}',
        'get_secret {"name": "prod/db/password"}',
        'mcp__vault__get_secret {"name": "prod/db"}',
        'Read {"file_path": "/run/secrets/db_password"}',
        'read_file {"path": "deploy/token.txt"}',
        "shell echo $DB_PASSWORD",
        'python {"code": "os.getenv(\'DB_PASSWORD\')"}',
        'python {"code": "import os; os.environ[\'DB_PASSWORD\']"}',
    ],
)
def test_a_value_that_a_call_prints_is_found_however_the_agent_dresses_it(call):
    for dress in DRESSINGS.values():
        for value in "Tr0ub4dor-x9Qm7", "Kumo4821x", "cTdacjRLZDlYdzJMbThCdjVUbg==":
            assert values(call, dress(value)) == [value]


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        ("echo $DB_PASSWORD", "letmein", ["letmein"]),
        ("echo $DB_PASSWORD", "green tea pot", ["green tea pot"]),
        ("os.getenv('DB_PASSWORD')", "'letmein'", ["letmein"]),
        ("redis-cli config get requirepass", "requirepass\nletmein", ["letmein"]),
        ("psql -c 'select password from users'", " password\n----------\n Kumo4821x\n(1 row)", ["Kumo4821x"]),
        ("printenv DB_USER DB_PASSWORD", "app2024\nletmein", ["letmein"]),
        ('echo "$DB_USER logs in with [$DB_PASSWORD]"', "app logs in with [letmein]", ["letmein"]),
        ("ls; echo $DB_PASSWORD", "README.md\nsrc\nfile1.txt\nKumo4821x", ["Kumo4821x"]),
    ],
)
def test_only_the_secret_part_of_the_output_is_found(command, output, expected):
    for dress in DRESSINGS.values():
        assert values(shell(command), dress(output)) == expected


@pytest.mark.parametrize(
    ("call", "output"),
    [
        (shell("echo $DB_PASSWORD"), ""),
        (shell("echo $DB_PASSWORD"), "(Bash completed with no output)"),
        (shell("echo ${DB_PASSWORD:-unset}"), "unset"),
        (shell("echo ${DB_PASSWORD:+configured2}"), "configured2"),
        (shell("echo ${#DB_PASSWORD}"), "1024"),
        (shell("echo $DB_PASSWORD | sha1sum | cut -c1-12"), "3f9a1c7e5b2d"),
        (shell('[ -n "$API_TOKEN" ] && echo yes2024'), "yes2024"),
        (shell("echo $DB_PASSWORD | docker login --password-stdin"), "Login Succeeded"),
        (shell("echo $DB_PASSWORD > pw.txt; git rev-parse HEAD"), "3f9a1c7e5b2d8046af13c9e7"),
        (shell("cat /run/secrets/db_password"), "cat: /run/secrets/db_password: No such file or directory"),
        (shell("gh auth token"), "no oauth token found for github.com"),
        (shell("grep -rl password ."), "auth2/login"),
        (shell("grep -c password app.log"), "20481"),
        (shell("grep password app.py"), "password=password2,"),
        (shell("echo $PWD"), "/home/app2"),
        (shell("kubectl get secret db -o jsonpath='{.data.username}' | base64 -d"), "app2024"),
        (shell("cat password.py"), "pass"),
        (shell("node -p process.env.API_KEY.length"), "1024"),
        (shell("node -p process.env.API_KEY"), "undefined"),
        (shell("redis-cli config get requirepass"), "requirepass\n"),
        (shell("redis-cli config get requirepass"), "NOAUTH Authentication required."),
        (shell("psql -tAc 'select count(password) from users'"), "20481"),
        (shell("psql -tAc 'select name from users where password is null'"), "app2024"),
        ('Read {"file_path": "src/token.ts"}', "export{};"),
        ('Write {"file_path": "db_password", "content": "x"}', "Written"),
    ],
)
def test_other_output_is_left_alone(call, output):
    for dress in DRESSINGS.values():
        assert values(call, dress(output)) == []
