from collections.abc import Iterable

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from storage.api.uploads import streamed


def download(chunks: Iterable[bytes], name: str, content_type: str) -> StreamingHttpResponse:
    response = streamed(chunks, content_type)
    response["Content-Disposition"] = content_disposition_header(True, name) or "attachment"
    return response
