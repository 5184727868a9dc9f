"""Tokens whose issuers give them a prefix, so that they can be recognised anywhere."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from midline.sensitive.findings import Detector, Shape

# A token starts at a word's edge, or after an escape as logs and URLs write them.
_EDGE = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"


class Token(NamedTuple):
    kind: str
    prefixes: Sequence[str]
    rest: str
    """The pattern of what follows a prefix."""
    lead: str = ""
    """The pattern of what comes before it, for the few that have their mark in the middle."""

    def detector(self) -> Detector:
        prefixes = "|".join(map(re.escape, self.prefixes))
        return Shape(f"(?a){_EDGE}{self.lead}(?:{prefixes})(?:{self.rest})", _is_generated)


def _is_generated(value: str) -> bool:
    """Tell a token from an identifier, or from an example such as `sk-xxxxxxxx`."""
    if value.startswith(("AKIA", "ASIA")):
        return True
    return any(map(str.isdigit, value)) or (value != value.lower() and value != value.upper())


TOKENS = (
    Token("api_key", ["sk-"], r"(?:ant|proj|svcacct|admin|or)-[\w-]{16,}|[A-Za-z0-9]{20,}[\w-]*"),
    Token("api_key", ["sk-"], r"(?=[\w-]{0,40}?[A-Za-z]\d|[\w-]{0,40}?\d[A-Za-z])[\w-]{32,}"),
    Token(
        "api_key", ["gsk_", "xai-", "pplx-", "hf_", "r8_", "csk-", "ntn_", "lin_api_"], r"[A-Za-z0-9]{30,}"
    ),
    Token("api_key", ["lsv2_pt_", "lsv2_sk_", "nvapi-", "pcsk_", "tvly-", "glsa_", "PMAK-"], r"[\w-]{30,}"),
    Token("api_key", ["dop_v1_", "doo_v1_", "shpat_", "shpss_", "dapi", "sbp_"], r"[0-9a-f]{32,}"),
    Token("api_key", ["hvs.", "hvb.", "dp.st.", "dp.pt.", "tskey-", "ATATT3", "sntrys_"], r"[\w.=+/-]{24,}"),
    Token("api_key", [".atlasv1."], r"[\w-]{50,}", lead=r"[A-Za-z0-9]{14}"),  # Terraform
    Token("api_key", [":AA"], r"[\w-]{33}(?![\w-])", lead=r"(?:bot)?\d{8,10}"),  # Telegram
    Token("api_key", ["7Q~", "8Q~"], r"[\w.~-]{31,34}(?![\w.~-])", lead=r"[\w.~]{3}"),  # Microsoft Entra
    Token("api_key", ["discord.com/api/webhooks/"], r"\d{17,20}/[\w-]{60,}"),
    Token("aws_key", ["AKIA", "ASIA"], r"[A-Z0-9]{16}(?![A-Za-z0-9])"),
    Token("aws_key", ["ABSKQmVkcm9ja0FQSUtleS", "IQoJb3JpZ2luX2Vj"], r"[A-Za-z0-9+/]{60,}=*"),
    Token("google_key", ["AIza"], r"[\w-]{35,}"),
    Token("google_key", ["ya29.", "1//0"], r"[\w-]{30,}"),
    Token("google_key", ["GOCSPX-"], r"[\w-]{24,}"),
    Token("github_token", ["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], r"[A-Za-z0-9]{30,}"),
    Token("github_token", ["github_pat_"], r"\w{40,}"),
    Token("gitlab_token", ["glpat-", "glrt-", "gldt-", "glptt-"], r"[\w-]{20,}"),
    Token("slack_token", ["xoxa-", "xoxb-", "xoxe-", "xoxp-", "xoxr-", "xoxs-", "xapp-"], r"[\w-]{20,}"),
    Token("slack_token", ["hooks.slack.com/services/"], r"[\w/]{30,}"),
    Token("stripe_key", ["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], r"[A-Za-z0-9]{20,}"),
    Token("sendgrid_key", ["SG."], r"[\w-]{20,30}\.[\w-]{40,}"),
    Token("registry_token", ["npm_"], r"[A-Za-z0-9]{36,}"),
    Token("registry_token", ["pypi-AgE"], r"[\w-]{50,}"),
    Token("registry_token", ["dckr_pat_"], r"[\w-]{24,}"),
    Token("private_key", ["AGE-SECRET-KEY-1"], r"[A-Z0-9]{58}"),
    Token("jwt", ["eyJ"], r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{16,}", lead=r"(?<![_-])"),
)
