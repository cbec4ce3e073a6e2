"""The parameters that several routes share."""

import asyncio
from typing import Annotated

from fastapi import Depends, Query, Request

from afield.server.served import ServedIndex, ServedModel
from afield.server.state import ServerState

IMAGE_BODY = {"requestBody": {"content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}}


async def _get_state(request: Request) -> ServerState:
    return request.app.state.server


State = Annotated[ServerState, Depends(_get_state)]


async def _get_model(model: int, state: State) -> ServedModel:
    return state.get_model(model)


async def _get_index(index: int, state: State) -> ServedIndex:
    return state.get_index(index)


async def _read_query_image(
    request: Request,
    state: State,
    image: Annotated[str | None, Query(description="The id of an image to use in place of the body.")] = None,
) -> bytes | str:
    return await request.body() if image is None else await asyncio.to_thread(state.images.resolve_id, image)


Model = Annotated[ServedModel, Depends(_get_model)]
Index = Annotated[ServedIndex, Depends(_get_index)]
QueryImage = Annotated[bytes | str, Depends(_read_query_image)]  # the content of an upload, or a path
