"""Masking people's names with Presidio. It needs `presidio-analyzer` and spaCy's `en_core_web_sm` model."""

from presidio_analyzer import AnalyzerEngine
from presidio_analyzer.nlp_engine import NlpEngineProvider

import midline
from midline import Request, User
from midline.middlewares import Redact

models = [{"lang_code": "en", "model_name": "en_core_web_sm"}]
engine = NlpEngineProvider(nlp_configuration={"nlp_engine_name": "spacy", "models": models}).create_engine()
analyzer = AnalyzerEngine(nlp_engine=engine)


def people(text: str) -> list[tuple[int, int]]:
    """midline runs this once for each message, however often the history is resent."""
    return [(found.start, found.end) for found in analyzer.analyze(text, "en", entities=["PERSON"])]


pipeline = midline.standard(
    Redact(key="in production, a secret from your vault", detectors={"person": people})
)

if __name__ == "__main__":
    wire = pipeline.render(Request("openai/gpt-5.6", [User("Who was Ada Lovelace?")]))
    print(wire.request.messages[0].text)
    assert b"Lovelace" not in wire.content
