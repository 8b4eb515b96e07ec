"""Embedding of images in a page."""

import base64


def encode_data_uri(content: bytes, image_subtype: str) -> str:
    """Return a data URI of `content`, whose media type is "image/" + `image_subtype`."""
    return f"data:image/{image_subtype};base64,{base64.b64encode(content).decode()}"
