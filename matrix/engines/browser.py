"""The base class of the engines that run in a browser page."""

from matrix.engines.base import Engine, SettingProblem
from matrix.engines.settings import EngineSettings


class BrowserEngine(Engine):
    """An engine whose runtime is a JavaScript library."""

    in_browser = True

    def runs_in_wasm(self, settings: EngineSettings) -> bool:
        return True

    def find_problem(self, settings: EngineSettings) -> SettingProblem:
        unsupported = {
            "streams": len(settings.streams) > 1,
            "stages": settings.stages,
            "pace": settings.pace,
            "setup": settings.setup,
        }
        for setting in (name for name, value in unsupported.items() if value):
            return (
                setting,
                f"{self.name} runs in a browser, without {setting}. Remove this setting.",
            )
        if self.runs_in_wasm(settings):
            return None
        if (settings.threads or 1) > 1:
            limit = f"{self.name} has one thread on {settings.device.lower()}"
            return "threads", f"{limit}. Use device: wasm, or remove threads."
        if "simd" in settings.options:
            return "options.simd", "this option needs device: wasm. Remove the option."
        return None

    def system_programs(self, settings: EngineSettings) -> tuple[str, ...]:
        has_custom_browser = settings.browser and settings.browser.program
        return ("chromium",) if settings.in_browser and not has_custom_browser else ()
