"""Fixtures of the review's tests, which load this file as a plugin."""

import pytest

from support.reviews import ReviewTab, StudyFixture

LOCAL_URL_PREFIXES = ("file:", "data:", "blob:", "http://127.0.0.1:")


@pytest.fixture
def study(tmp_path):
    return StudyFixture(tmp_path)


@pytest.fixture
def create_tab(browser):
    """A factory of tabs, each in a new browser context or in that of `sibling`.

    The test fails if a page throws an error or sends a request to another host.
    """
    errors = []
    contexts = []

    def create_tab(sibling=None):
        contexts.append(sibling.page.context if sibling else browser.new_context())
        page = contexts[-1].new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on(
            "dialog",
            lambda dialog: (dialog.type == "beforeunload" or errors.append(dialog.message), dialog.accept()),
        )
        page.on(
            "request",
            lambda request: request.url.startswith(LOCAL_URL_PREFIXES) or errors.append(request.url),
        )
        return ReviewTab(page)

    yield create_tab
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def tab(create_tab):
    return create_tab()
