"""Starting the browser, and finding things on a page."""

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def field(page, label):
    return page.get_by_label(label, exact=True)


def tickers(count, **more):
    return [
        {"name": f"t-{n:03}", "kind": "ticker", "params": {"every": 60}, **more}
        for n in range(count)
    ]
