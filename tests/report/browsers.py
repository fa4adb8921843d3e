"""Chromium and Firefox behind one driver, with every logged error kept."""

import shutil

from selenium import webdriver

PHONE, DESKTOP = (390, 844), (1280, 800)
PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}

# The text that lies wholly on the first screen, in the order of the page.
_FIRST_SCREEN = """
const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
const range = document.createRange(), seen = [];
while (walker.nextNode()) {
  const node = walker.currentNode;
  range.selectNode(node);
  const box = range.getBoundingClientRect();
  if (box.height && box.bottom <= innerHeight && node.parentElement.checkVisibility()) seen.push(node.data);
}
return seen.join(" ").replace(/\\s+/g, " ");
"""
# With every fold open: what sticks out of the window, or out of its own box.
_OVERFLOWING = """
for (const fold of document.querySelectorAll("details")) fold.open = true;
const width = document.documentElement.clientWidth;
const faulty = [...document.querySelectorAll("html, main *:not(svg *, option, .track)")].filter((own) => {
  const box = own.getBoundingClientRect();
  return box.width && (box.right > width + 1 || box.left < -1 || (own.clientWidth && own.scrollWidth > own.clientWidth + 1));
});
return faulty.slice(0, 5).map((own) => own.outerHTML.slice(0, 120));
"""
# Words of ordinary length that lie on two lines.
_BROKEN_WORDS = """
for (const fold of document.querySelectorAll("details")) fold.open = true;
const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
const range = document.createRange(), broken = [];
while (walker.nextNode()) {
  const node = walker.currentNode;
  for (const word of node.data.matchAll(/(?<!\\S)[\\w.]{2,14}(?!\\S)/g)) {
    range.setStart(node, word.index);
    range.setEnd(node, word.index + word[0].length);
    const boxes = [...range.getClientRects()].filter((box) => box.width);
    if (boxes.some((box) => box.top >= boxes[0].bottom - 2)) broken.push(word[0]);
  }
}
return broken;
"""


def _driver(name):
    """Chromium has the light theme and Firefox the dark one, so that every test sees both."""
    browser, driver = map(shutil.which, PROGRAMS[name])
    if name == "chromium":
        options = webdriver.ChromeOptions()
        # It has no sandbox as root, and shows only our own pages.
        for argument in (
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
        ):
            options.add_argument(argument)
        options.binary_location, options.enable_bidi = browser, True
        return webdriver.Chrome(options, webdriver.ChromeService(driver))
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    options.set_preference("layout.css.prefers-color-scheme.content-override", 0)
    options.binary_location, options.enable_bidi = browser, True
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


class Browser:
    def __init__(self, name):
        self.name, self.driver, self.errors = name, _driver(name), []
        self.driver.script.add_javascript_error_handler(self.errors.append)
        self.driver.script.add_console_message_handler(self.errors.append)

    def open(self, path, size=DESKTOP):
        self.driver.browsing_context.set_viewport(
            context=self.driver.current_window_handle,
            viewport={"width": size[0], "height": size[1]},
        )
        self.driver.get(path.as_uri())
        assert self.run("return [innerWidth, innerHeight]") == list(size)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        """Of those that are shown."""
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].filter((own) => own.checkVisibility())"
            ".map((own) => own.textContent.trim())",
            selector,
        )

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def first_screen(self):
        return self.run(_FIRST_SCREEN)

    def broken_words(self):
        return self.run(_BROKEN_WORDS)

    def overflowing(self):
        return self.run(_OVERFLOWING)
