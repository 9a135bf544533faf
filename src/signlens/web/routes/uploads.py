"""Request bodies that are a file."""

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

# The OpenAPI description of a body that `read_body` reads.
BINARY_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Read the body into memory; it is never spooled to disk."""
    too_large = HTTPException(413, f"The file is over the limit of {max_bytes // 2**20} MB.")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the body, not a form: curl --data-binary @FILE")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            if len(body) + len(chunk) > max_bytes:
                raise too_large
            body += chunk
    except ClientDisconnect as error:
        raise HTTPException(408, "The upload was interrupted.") from error
    return bytes(body)
