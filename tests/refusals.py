"""Functions that refuse replies and tool calls, for the tests of asking again."""

from itertools import count

from midline import TextDelta

REASON = "Be right."


def check(reply, request):
    return REASON if "WRONG" in reply.text else None


def decide(call, request):
    return "Not that file." if "WRONG" in call.arguments else True


def text_of(events):
    return "".join(event.text for event in events if type(event) is TextDelta)


def refusing_every(nth, verdict, otherwise):
    numbers = count(1)
    return lambda *_: otherwise if next(numbers) % nth else verdict
