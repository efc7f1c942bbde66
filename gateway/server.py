import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aiohttp import web
from django.conf import settings

from gateway.attachments import Attachments
from gateway.connections import ClientConnection, Connections
from gateway.directory import Registry
from gateway.listening import listening
from gateway.routes import Router
from gateway.sessions import Sessions
from gateway.sites.apps import Apps
from gateway.table import Table
from inference.flow import QUEUE_LIMIT

_THREADS = 64  # For opening tunnels. A tunnel that hangs must not hold up the others.


async def serve(host: str, port: int, grace: float) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    # The garbage collector would rescan Django's long-lived objects, at a large cost to each request.
    gc.freeze()
    gc.set_threshold(10_000)

    table = Table(Registry(f"{settings.JCS_MACHINE}:{port}"))
    connections = Connections(settings.JCS_LIMITS.gateway_connections)
    attachments = Attachments(table)
    sessions = Sessions(table, attachments)
    apps = Apps(table, attachments)
    server = web.Server(
        Router(table, sessions, apps).handle,
        request_factory=connections.new_request,
        handler_cancellation=True,
        access_log=None,
        auto_decompress=False,
        read_bufsize=QUEUE_LIMIT,
    )
    async with listening(server, partial(ClientConnection, server, connections), host, port, grace) as must_stop:
        refreshing = asyncio.create_task(table.keep_fresh())
        await must_stop.wait()
        await sessions.close()
        connections.cut_websockets()
    refreshing.cancel()
    await apps.close()
    await attachments.close()
    await table.close()
