"""Redaction on adversarial text, and refusals, under a 2 GiB memory cap."""

import random
import resource
import time

import midline
from midline import Request, Tool, User
from midline.middlewares import Redact

# fmt: off
ADVERSARIAL = [
    "a", "1", " ", "@", "a@", "a.", "a@a.", "1 ", "+1", "\\", "<", "< ", "<ambient", "AA00 ", "4111 ",
    "sk-", "sk-a", "eyJ", "eyJaaaaaaaa.", "SG.", "Bearer ", "://", "://a:", "://a:b@", "REDACTED_",
    "-----BEGIN PRIVATE KEY-----", "-----BEGIN PRIVATE KEY----- a", 'signature":"',
    "AKIAIOSFODNN7EXAMPLE ", "token", "token=", "token=a1", "token=$", 'token="', "token=f(", "token ",
    "password:\n ", "password: |\n", "password='", 'password="""', "<password>", 'name="password" ',
    "password,a\n", "| password ", "--password ", "Cookie: a=", "mysql ", "curl -u ", "a:5432:",
    "kind: Secret data: ", "MHcCAQEEI\n", 'key("', "%3Ftoken%3D", '"\\n', "'\\n ", "\\u005c",
    "\\u005cu005c", "\x1b[", "\x1b[0m", "\x1b[\x1b[mm", '{"a":"', "\\n\n",
    "tokens:[", 'tokens=[",",', "tokens:\n- ", "- tokens:\n",
    "$ \\\n", "ghs_1_eyJ_", "password?\n",
    "passwords:[a,", "tokens:{a: ", "tokens:[\n1 \n1 \n1 ",
]
# From a random search for slow units. Each has a label every few characters.
DENSE = ["pw=|.", "fo1_passwords:[a,", "sPassword=<password>", "pass:token=", "password=A ", "senha1 ",
         "$ echo $pw\nx\n",
         "1:key=pwdsecret", "pw:pwd=%", "\\npwd=x9,|"]
# fmt: on


def render(pipeline: midline.Pipeline, text: str) -> midline.Wire:
    return pipeline.render(Request("deepseek/deepseek-chat", [User([text, "Go on."])]))


def seconds(action, *arguments) -> float:
    begun = time.process_time()
    action(*arguments)
    return time.process_time() - begun


def hostile_texts(size: int) -> dict[str, str]:
    rng = random.Random(0)
    return {repr(unit): unit * (size // len(unit)) for unit in (*ADVERSARIAL, *DENSE)} | {
        "distinct tokens": "".join(f"token={rng.randbytes(16).hex()} " for _ in range(30_000))[:size],
        "distinct passwords": "".join(f"password=a{number}!b\n" for number in range(70_000))[:size],
        "shared starts": "".join(f"pwd='{'a1 ' * length}b'\n" for length in range(900))[:size],
    }


def linearity() -> None:
    texts = hostile_texts(2**20)
    pipeline = midline.standard(Redact(key="k"))
    print(len(texts), "kinds of text")
    for label, action in ("Redact", lambda text: render(pipeline, text)), ("scrub", midline.scrub):
        timings = {
            name: (seconds(action, text[: 2**18]), seconds(action, text)) for name, text in texts.items()
        }
        slowest = max(timings, key=lambda name: timings[name][1])
        steepest = max(large / small for small, large in timings.values() if large > 0.05)
        print(
            f"{label}: slowest {timings[slowest][1]:.2f} s a MiB ({slowest}); "
            f"4 times the text takes at most {steepest:.1f} times as long"
        )


def refusals() -> None:
    deep: dict = {}
    for _ in range(100_000):
        deep = {"a": deep}
    large = "x" * 257 * 2**20
    attempts = {
        "an archive of 257 MiB": lambda: midline.loads(large),
        "a request of 257 MiB": lambda: render(midline.standard(), large),
        "an archive nested 10 million deep": lambda: midline.loads("[" * 10**7),
        "a schema nested 100,000 deep": lambda: Tool("deep", parameters=deep),
        "a million messages": lambda: Request("openai/gpt-5.6", [User("Hi")] * 10**6),
    }
    for label, attempt in attempts.items():
        begun = time.process_time()
        try:
            attempt()
        except midline.LimitExceeded:
            print(f"{label}: refused in {time.process_time() - begun:.2f} s")
        else:
            raise AssertionError(f"{label} was accepted")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (600, 600))
    linearity()
    refusals()
