"""Lite topics, which Sprocket does not have."""

from rocketmq import LiteSimpleConsumer

from cpp import check

from .fixture import Fixture
from .refusal import refused

# The word on its own, because the topic's name has it too.
_UNSUPPORTED = r"(?i)^50[15]00,.*\blite topics?\b"


def lite_message_is_refused(f: Fixture) -> None:
    f.create()
    # The client goes by the types that the route accepts, if it is told to.
    refused(f"{_UNSUPPORTED}|type not match.*message_type:LITE", lambda: f.send(["lite"], lite_topic="session-1"))


def lite_subscription_is_refused(f: Fixture) -> None:
    f.create()
    consumer = f.start(LiteSimpleConsumer(f.topic, f.configuration, f.group))
    # Until then the client itself refuses, for a quota of 0.
    check.becomes("settings received", True, consumer._init_settings_event.is_set)
    refused(_UNSUPPORTED, lambda: consumer.subscribe_lite("session-1"))
