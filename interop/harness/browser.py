"""Chromium, driven by Playwright."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect, sync_playwright

from harness.process import PATIENCE


class ScriptError(Exception):
    """A page threw, broke its content security policy, or opened a dialog."""


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        raise FileNotFoundError("chromium is not installed")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as it:
        yield it


@contextmanager
def tab(browser: Browser, **options: Any) -> Iterator[Page]:
    """With a profile of its own. Leaving `with` fails if a script did."""
    errors: list[str] = []

    def logged(message: ConsoleMessage) -> None:
        # A request that is refused is no fault of a script, but one for a file of the pages is.
        text, url = message.text, message.location["url"]
        is_refusal = "Failed to load" in text and "/api/" in url
        # Chromium asks for the icon after each change of address, when the broker may be gone.
        is_too_late = "net::ERR_" in text and url.endswith("/icon.svg")
        if message.type == "error" and not (is_refusal or is_too_late):
            errors.append(f"{text} ({url})")

    with browser.new_context(**options) as context:
        context.set_default_timeout(1000 * PATIENCE)
        page = context.new_page()
        page.on("console", logged)
        page.on("pageerror", lambda error: errors.append(f"{error}\n{error.stack}"))
        page.on("dialog", lambda dialog: errors.append(f"a dialog: {dialog.message}"))
        yield page
    if errors:
        raise ScriptError("\n".join(errors))


def link(page: Page, name: str) -> Locator:
    return page.get_by_role("link", name=name, exact=True)


def rows(page: Page, table: str) -> Locator:
    return page.get_by_role("region", name=table, exact=True).locator("> table > tbody > tr")


def column(page: Page, table: str, label: str) -> Locator:
    return rows(page, table).locator(f'> td[data-label="{label}"]')


def small_texts(page: Page) -> list[str]:
    """Those that are drawn smaller than 12 px."""
    script = """() => [...document.querySelectorAll("body *")].filter((element) => {
        const scale = element.getScreenCTM?.().a ?? 1;
        const sizes = [null, "::before"].map((part) => getComputedStyle(element, part).fontSize);
        const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE);
        return hasText && sizes.some((size) => scale * parseFloat(size) < 11.99);
    }).map((element) => element.textContent)"""
    return list(page.evaluate(script))
