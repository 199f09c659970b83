"""The dashboard: static files, which need no token, and which use the API like any client."""

from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response

STATIC = Path(__file__).with_name("static")
# Not the machine's own table of types, which may be wrong, and a browser then refuses a module.
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def install(app: FastAPI) -> None:
    # Read now, so that an upgrade on disk cannot give this manager another version's pages.
    files = {
        path.name: (path.read_bytes(), media_type)
        for suffix, media_type in TYPES.items()
        for path in STATIC.glob(f"*{suffix}")
    }

    async def serve(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in files:
            raise HTTPException(404)
        content, media_type = files[name]
        return Response(content, headers=HEADERS, media_type=media_type)

    app.add_route("/", serve)
    app.add_route("/static/{name}", serve)
