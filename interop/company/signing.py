"""A person at the provider's pages."""

import re


def browser(new_page):
    page = new_page(ignore_https_errors=True)
    # The provider's own pages ask for a font.
    page.context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
    return page


def set_out(page, url):
    page.goto(url)
    page.get_by_role("link", name="Sign in with your organisation").click()


def log_in(page, login):
    page.get_by_placeholder("Enter any login").fill(login)
    page.get_by_placeholder("and password").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    # It asks for consent only the first time.
    page.locator("main").or_(consent := page.get_by_role("button", name="Continue")).wait_for()
    if consent.count():
        consent.click()


def signed_in(new_page, company, login):
    page = browser(new_page)
    set_out(page, f"{company.url}/console")
    log_in(page, login)
    return page
