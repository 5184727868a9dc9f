"""Credentials with no label of their own, known by their place in a command line."""

from midline.sensitive.credentials.hints import in_any_case
from midline.sensitive.credentials.looks import looks_secret
from midline.sensitive.credentials.place import STRING, Place

_USER = r"""[^\s:'"]{0,128}:"""
_SPACE = r"(?:[ \t]|[\\`^]\r?\n(?:[^\n]{0,60}?[\t:→|+](?=\s))?){1,80}+"  # also across a continued line
_ARGUMENT = r"""(?:[^\s|;&\\'"]{1,200}+|'[^'\n]{0,200}+'|"[^"\n]{0,200}+"){1,4}+"""


def _value(user: str = "") -> str:
    bare = r"""((?:(?<! )|(?!-))[^\s'"`\\|<>&][^\s'"`]{0,2047}+)"""
    return rf"""(?:'{user}([^'\n]{{1,2048}})'|"{user}([^"\n]{{1,2048}})"|{user}{bare})"""


def _option(programs: str, option: str, user: str = "", *, surely: bool = True) -> Place:
    """An option that takes a secret in these programs. Unless `surely`, it also takes harmless values."""
    names = programs.split(",")
    program = f"(?:{'|'.join(names)})"
    # If the program is named again, that starts a search of its own.
    arguments = rf"(?:{_SPACE}(?!{program} ){_ARGUMENT}){{0,30}}?"
    pattern = rf"(?<![\w-]){program}{arguments}{_SPACE}{option}{_value(user)}"
    return Place("password", [f"{name} " for name in names], pattern, bool if surely else looks_secret)


def _argument(commands: str, skipped: int) -> Place:
    """A secret that comes after a command, its flags and a number of other arguments."""
    names = commands.split(",")
    earlier = rf"(?: -\S{{1,40}}){{0,4}}(?: {_ARGUMENT}){{{skipped}}} "
    pattern = rf"(?<![\w-])(?:{'|'.join(names)}){earlier}{_value()}"
    return Place("password", [f"{name} " for name in names], pattern, looks_secret)


# What reads a secret from its standard input.
_READS_A_SECRET = (
    r"--password-stdin|--with-token|sudo -k?S|passwd --stdin|gcloud secrets |secret (?:put|create|set) "
    r"|vercel env add \w*(?:KEY|TOKEN|SECRET|PASS)|--passphrase-fd|kinit "
)

COMMANDS = (
    _option("mysql,mysqldump,mysqladmin,mysqlsh,mariadb,mariadb-dump,7z,7za,unrar,rar", "-p"),
    _option("sshpass", r"(?<=sshpass )-p ?"),
    _option("login,mongo,mongosh,mongodump,mongorestore,mongoexport,mongoimport,rabbitmqadmin", "-p "),
    _option("cqlsh,cypher-shell,influx,beeline,az vm,az sql,az postgres,az mysql", "-p ", surely=False),
    _option("sqlcmd,bcp,mosquitto_pub,mosquitto_sub,ipmitool,zip,unzip", "-P "),
    _option("redis-cli,valkey-cli", "-a "),
    _option("ldapsearch,ldapadd,ldapmodify,ldapdelete,ldapwhoami,add-generic-password", "-w "),
    _option("ssh-keygen", "-[NP] "),
    _option("snmpwalk,snmpget,snmpset", "-[cAX] ", surely=False),
    _option("openssl", "-k ", surely=False),
    _option("plink,pscp,putty", "-pw "),
    _option("xfreerdp,cmdkey", "/p(?:ass)?:"),
    _option("curl", "(?:-[a-zA-Z]{0,4}[uU] ?|--(?:proxy-)?user[ =])", _USER),
    _option("http,https", "-a ", _USER),
    _option("lftp", "-u ", r"""[^\s,'"]{1,128},"""),
    _option("smbclient", "-U ", r"""[^\s%'"]{1,128}%"""),
    _option("nmcli", r"(?:password|wifi-sec\.psk) "),
    _option("nuget push", "-k "),
    _option("twine upload", "-p "),
    _option("doctl", "-t ", surely=False),
    # The secret stores of clouds and hosts
    _option("secret set", "(?:--(?:body|value)[ =]|-b )"),
    _option("secretsmanager", r"--secret-string[ =](?![\"']?\{)"),
    _option("put-parameter", "--value[ =]", surely=False),
    _option("config set", r"--secret [\w:.-]{1,80} "),  # Pulumi
    Place("secret", ["--from-literal"], r"--from-literal[= ]['\"]?[\w.-]{1,80}=" + _value(), looks_secret),
    _argument("vault login,operator unseal,cargo login,wandb login,service install,add-authtoken", 0),
    _argument("add_user,change_password,authenticate_user,net user,wpa_passphrase", 1),
    _argument("alias set,config host add", 3),  # MinIO
    Place("password", ["/user:"], rf"/user:{_ARGUMENT} (?!/){_value()}", looks_secret),
    Place("password", [" /user:"], " ", looks_secret, before=r"net use .{1,100} (?!/)(\S{1,64})"),
    Place("password", in_any_case("ACL SETUSER "), r"[^>\n]{1,120} >(\S{1,256})"),  # Redis
    Place("password", ["AUTH "], rf"(?<=[>\n] )AUTH (?:\w{{1,64}} )?{_value()}", looks_secret),  # Redis
    Place("password", ["pass:"], r"""pass:([^\s"']{1,256})""", before=r"""-pass(?:in|out|word)? ["']?"""),
    Place(
        "password",
        in_any_case("ConvertTo-SecureString"),
        rf"(?i)ConvertTo-SecureString (?:-\w+ ){{0,3}}{STRING}",
    ),
    Place(
        "password",
        ["echo ", "printf "],
        rf"""\w+ (?:-n |['"]?%s['"]? )?{_value()} ?\|[^\n|]{{0,120}}?(?:{_READS_A_SECRET})""",
    ),
    Place("password", [" <<<"], rf" <<< ?{_value()}", before=rf"(?:{_READS_A_SECRET})[^\n|]{{0,80}}"),
    Place("password", ["echo "], rf"""echo ["']?{_USER}([^\s'"|]{{1,256}})["']? ?\| ?(?:sudo )?chpasswd"""),
    Place(
        "password",
        ["htpasswd "],
        r"""htpasswd -\w*b\w* (?:[^\s|>]{1,128} ){1,2}["']?([^\s'"|>]{1,256})["']?[ \t]*(?:[\n>]|\Z)""",
    ),
)
