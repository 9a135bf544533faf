"""HTTP and WebSocket routes: each module has a `create_router`."""
