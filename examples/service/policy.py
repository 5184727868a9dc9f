"""What the service does to every call, whichever tenant makes it."""

from dataclasses import dataclass

import midline
from midline import Request, System
from midline.middlewares import AmbientContext, Budget, Fallback, FilterOutput, Route

RULES = System("You answer questions about the customer's own handbook. Be brief.")
SMALL_MODEL, LARGE_MODEL = "openai/gpt-5.6", "anthropic/claude-sonnet-5-6"


@dataclass(frozen=True)
class Tenant:
    is_premium: bool
    dollars_a_day: float
    handbook: dict[str, str]
    """Its documents, each by a word that a question about it would have."""


TENANTS = {
    "acme": Tenant(True, 50, {"refund": "Acme refunds within five days.", "parking": "Park behind Hall B."}),
    "zenith": Tenant(False, 0.5, {"refund": "Zenith gives vouchers, and no refunds."}),
}


def tenant_of(request: Request) -> Tenant:
    return TENANTS[request.metadata["tenant"]]


def add_rules(request: Request) -> Request:
    return request.replace(messages=[RULES, *request.messages])


async def search(request: Request) -> str | None:
    """The tenant's documents on the latest question. A real service would ask its index."""
    question = request.question.text if request.question else ""
    found = [text for word, text in tenant_of(request).handbook.items() if word in question.lower()]
    return "\n".join(found) or None


async def moderate(sentence: str) -> str:
    """The sentence, or what takes its place. A real service would ask a moderation API."""
    return "[Removed.]" if "idiot" in sentence.lower() else sentence


def pipeline_on(store: midline.SQLiteStore) -> midline.Pipeline:
    return midline.standard(
        Budget(dollars=lambda request: tenant_of(request).dollars_a_day, per="day", store=store),
        Route(lambda request: LARGE_MODEL if tenant_of(request).is_premium else None),
        Fallback(SMALL_MODEL),
        add_rules,
        FilterOutput(moderate, by="sentence"),
        AmbientContext(documents=search, resend=False),
    )
