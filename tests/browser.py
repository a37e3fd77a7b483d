"""A real Chromium, for the tests of the page."""

import os
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from sandbox.processes import wait_for
from tests.installed import program


@contextmanager
def chromium(folder):
    options = webdriver.ChromeOptions()
    options.binary_location, driver = program("chromium"), program("chromedriver")
    off = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["headless", "no-first-run", *(f"disable-{feature}" for feature in off)]
    for flag in flags + (["no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={folder}")
    with webdriver.Chrome(options, Service(driver)) as running:
        yield Browser(running)


class Browser:
    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    def open(self, url, width=1280, scheme="light"):
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.driver.get(url)
        wait_for("the page to load", lambda: self.count("#questions a, #alerts li"))

    def go(self, query):
        """To another view, without loading the page again."""
        script = "history.pushState(null, '', arguments[0]); dispatchEvent(new Event('popstate'))"
        self.run(script, query)

    def texts(self, selector):
        """Of each element, on one line."""
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.innerText)"
        return [" ".join(text.split()) for text in self.run(script, selector)]

    def text(self, selector="body"):
        return " ".join(self.texts(selector))

    def count(self, selector):
        return self.run("return document.querySelectorAll(arguments[0]).length", selector)

    def wait_for(self, text, selector="body"):
        wait_for(f"{text!r} in {selector}", lambda: text in self.text(selector))

    def click(self, selector):
        self.driver.find_element("css selector", selector).click()

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def search(self, words):
        self.run("const box = document.querySelector('#search'); box.focus(); box.select()")
        self.driver.execute_cdp_cmd("Input.insertText", {"text": words})

    def sign_in(self, token):
        self.click("[data-action=sign-in]")
        self.driver.execute_cdp_cmd("Input.insertText", {"text": token})
        self.press("\n")

    def refresh(self):
        """Not a reload: what the page does by itself every few seconds, but now."""
        self.run("document.dispatchEvent(new Event('visibilitychange'))")

    def errors(self):
        return [each for each in self.driver.get_log("browser") if each["level"] == "SEVERE"]
