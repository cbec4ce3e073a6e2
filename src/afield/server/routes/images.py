"""Previews of the server's images and of uploads."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Response

from afield.api.previews import decode_preview
from afield.common.hashing import compute_cache_key
from afield.common.paths import format_display_path
from afield.data import drawing
from afield.data.decoding import get_file_signature, read_upright_size
from afield.server.routes.dependencies import IMAGE_BODY, QueryImage, State
from afield.server.schemas import ImageDetails
from afield.server.served import LoadedModel
from afield.server.state import ServerState

PREVIEW_SIDE = 1024

router = APIRouter()
Heatmap = Annotated[int | None, Query(description="The position of a one-class model whose heat map to draw.")]


@router.get("/images/{id}", response_class=Response)
def get_image(
    id: str,
    state: State,
    size: Annotated[int, Query(ge=16, le=4096)] = 256,
    heatmap: Heatmap = None,
    if_none_match: Annotated[str | None, Header()] = None,
) -> Response:
    """An image as an upright JPEG with no metadata. The header `X-Size` has its full width and height."""
    path, model = state.images.resolve_id(id), _get_heatmap_model(state, heatmap)
    etag = f'"{compute_cache_key(get_file_signature(path), model and model.fingerprint)}"'
    response = Response(status_code=304) if etag == if_none_match else _create_jpeg_response(path, size, model)
    response.headers["ETag"] = etag
    return response


@router.get("/images/{id}/details")
def get_image_details(id: str, state: State) -> ImageDetails:
    """The path and sizes of an image."""
    path = state.images.resolve_id(id)
    width, height = read_upright_size(path)
    return ImageDetails(path=format_display_path(path), width=width, height=height, bytes=get_file_signature(path)[0])


@router.post("/preview", response_class=Response, openapi_extra=IMAGE_BODY)
def create_preview(image: QueryImage, state: State, heatmap: Heatmap = None) -> Response:
    """The image as afield decodes it. The header `X-Size` has its full upright width and height."""
    return _create_jpeg_response(image, PREVIEW_SIDE, _get_heatmap_model(state, heatmap))


def _get_heatmap_model(state: ServerState, number: int | None) -> LoadedModel | None:
    return None if number is None else state.get_model(number).get_current()


def _create_jpeg_response(image: bytes | str, max_side: int, model: LoadedModel | None) -> Response:
    preview, (width, height) = decode_preview(image, max_side, model.classifier if model else None)
    return Response(drawing.encode_jpeg(preview), headers={"X-Size": f"{width} {height}"}, media_type="image/jpeg")
