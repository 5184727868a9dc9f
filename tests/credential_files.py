"""Files with a credential at each §, and the ways in which tools wrap them. All values are made up."""

import json

FILES = {
    "env": "APP_ENV=prod\nDB_PASSWORD=§\nPORT=8080\n",
    "env, exported and quoted": "export SMTP_PASS='§'\nexport SMTP_HOST=mail\n",
    "yaml": "db:\n  user: app\n  password: §\n  port: 5432\n",
    "yaml, a block": "backup:\n  passphrase: |\n    §\n  hour: 3\n",
    "compose": "services:\n  db:\n    environment:\n      - MYSQL_ROOT_PASSWORD=§\n      - TZ=UTC\n",
    "kubernetes": "env:\n  - name: API_TOKEN\n    value: §\n  - name: MODE\n    value: fast\n",
    "json": '{\n  "user": "app",\n  "clientSecret": "§",\n  "retries": 3\n}\n',
    "json, a pair": '[{"Name": "Region", "Value": "north"}, {"Name": "DbPassword", "Value": "§"}]',
    "ini": "[default]\nregion = north\naws_secret_access_key     = §\n",
    "toml": '[mail]\nhost = "mail"\npassword = "§"\n',
    "xml": "<server>\n  <username>ci</username>\n  <password>§</password>\n</server>\n",
    "xml, attributes": '<add key="Mode" value="fast"/>\n<add key="ServiceToken" value="§"/>\n',
    "properties": "spring.datasource.username=app\nspring.datasource.password=§\n",
    "python": 'def connect():\n    return Client(host="db", api_key="§")\n',
    "python, a default": 'PASSWORD: str = os.getenv("DB_PASSWORD", "§")\n',
    "typescript": 'const token: string = "§";\n',
    "go": 'func main() {\n\tdbPassword := "§"\n}\n',
    "java": 'source.setPassword("§");\n',
    "php": "define('DB_PASSWORD', '§');\n",
    "sql": "CREATE USER app WITH PASSWORD '§';\n",
    "connection string": "Server=db;User Id=app;Password=§;Encrypt=true\n",
    "url": "DATABASE_URL=postgres://app:§@db:5432/app\n",
    "query": "GET /callback?state=1&access_token=§&next=home HTTP/1.1\n",
    "header": "Accept: */*\nAuthorization: Bearer §\n",
    "cookie": "Cookie: theme=dark; sessionid=§; lang=en\n",
    "flag": "deploy --region north --password § --verbose\n",
    "mysql": "mysql -h db -u root -p§ app\n",
    "curl": "curl -u ci:§ https://ci.example\n",
    "netrc": "machine git.example\n  login ci\n  password §\n",
    "pgpass": "db.example:5432:app:app:§\n",
    "csv": "user,password,role\nann,§,admin\n",
    "table": " user | password | role\n------+----------+------\n ann  | § | admin\n",
    "columns": "Key         Value\n---         -----\npassword    §\nusername    app\n",
}


def _each_line(dress):
    return lambda text: "".join(dress(number, line) for number, line in enumerate(text.splitlines(True), 1))


WRAPPINGS = {
    "as it is": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "line numbers": _each_line(lambda number, line: f"{number:6}\t{line}"),
    "grep": _each_line(lambda number, line: f"deploy/prod.conf:{number}:{line}"),
    "diff": _each_line(lambda number, line: f"+{line}"),
    "colour": _each_line(lambda number, line: f"\x1b[32m{line.rstrip()}\x1b[0m\n"),
    "json": lambda text: json.dumps({"ok": True, "content": text}),
    "json with escaped slashes": lambda text: json.dumps({"content": text}).replace("/", "\\/"),
    "nested json": lambda text: json.dumps({"body": json.dumps({"inner": json.dumps([text])})}),
    "fenced json": lambda text: f"Result:\n```json\n{json.dumps({'content': text}, indent=2)}\n```",
    "json cut short": lambda text: json.dumps({"content": text + "and more"})[:-6],
    "json lines": lambda text: f'{{"n": 1}}\n{json.dumps({"content": text})}\n{{"n": 3}}\n',
    "repr": lambda text: repr({"content": text}),
}
