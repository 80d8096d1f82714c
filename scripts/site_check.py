"""Opens the built site from its folder, with no network, and tries its search."""

import shutil

from notebook_runs import ROOT
from playwright.sync_api import expect, sync_playwright

SEARCHES = {"modification indices": "checking", "multilevel": "multilevel", "credible interval": "fitting"}

with sync_playwright() as driver:
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
    for words, name in SEARCHES.items():
        page = browser.new_page(offline=True)
        page.goto((ROOT / "site" / "index.html").as_uri())
        page.locator(".md-search__button").click()
        page.get_by_placeholder("Search").fill(words)
        expect(page.locator(f"ol a[href*='{name}.html']").first).to_be_visible(timeout=30_000)
print("The search works from the folder.")
