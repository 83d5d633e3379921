"""Prints, for each field in the official SDKs' request types, a body that has that field alone."""

import collections.abc
import json
import types
import typing
from collections.abc import Iterator
from typing import Any

import typing_extensions as hints
from anthropic.types.beta import message_count_tokens_params, message_create_params
from openai.types import (
    completion_create_params,
    embedding_create_params,
    moderation_create_params,
)
from openai.types.chat import completion_create_params as chat
from openai.types.responses import (
    input_token_count_params,
    response_compact_params,
    response_create_params,
)

ROUTES = {
    "/v1/messages": message_create_params.MessageCreateParamsStreaming,
    "/v1/messages/count_tokens": message_count_tokens_params.MessageCountTokensParams,
    "/v1/responses": response_create_params.ResponseCreateParamsStreaming,
    "/v1/responses/compact": response_compact_params.ResponseCompactParams,
    "/v1/responses/input_tokens": input_token_count_params.InputTokenCountParams,
    "/v1/chat/completions": chat.CompletionCreateParamsStreaming,
    "/v1/completions": completion_create_params.CompletionCreateParamsStreaming,
    "/v1/embeddings": embedding_create_params.EmbeddingCreateParams,
    "/v1/moderations": moderation_create_params.ModerationCreateParams,
}
# The SDK sends these as header fields.
NOT_IN_THE_BODY = {"betas", "user_profile_id", "workspace_id"}


def values(kind: Any, path: str, within: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Each value, with the path to its one leaf. A step of the path is a field, or a type in brackets."""
    origin, arguments = hints.get_origin(kind), hints.get_args(kind)
    if origin in (hints.Required, hints.NotRequired, hints.Annotated):
        yield from values(arguments[0], path, within)
    elif origin in (typing.Union, types.UnionType):
        for each in arguments:
            yield from values(each, path, within)
    elif origin in (hints.Literal, typing.Literal):
        yield path, arguments[0]
    elif origin in (list, collections.abc.Iterable) or "SequenceNotStr" in str(origin):
        yield from ((leaf, [value]) for leaf, value in values(arguments[0], path, within))
    elif hints.is_typeddict(kind) and kind not in within:
        fields = hints.get_type_hints(kind)
        tag = next(values(fields.pop("type"), "", ()))[1] if "type" in fields else None
        base, here = ({"type": tag}, f"{path}[{tag}]") if tag else ({}, path)
        yield here, base
        for name in fields.keys() - NOT_IN_THE_BODY:
            for leaf, value in values(fields[name], f"{here}.{name}", (*within, kind)):
                yield leaf, base | {name: value}
    elif kind is str:
        yield path, "https://third.example.test/" if path.endswith("url") else "text"
    elif kind in (int, float, bool):
        yield path, kind(1)


for route, request in ROUTES.items():
    for path, body in values(request, "", ()):
        print(json.dumps({"route": route, "path": path, "body": body}))
