"""Builds the table of system facts that the issue templates of OpenCV and onnxruntime ask for."""

from matrix.compare.summary import EnvironmentStatus
from matrix.engines import ENGINES, engine_of_fingerprint
from matrix.report.sections import ReportTable
from matrix.spec.settings import SETTINGS
from matrix.spec.traits import SettingTrait


def _joined(facts: dict[str, str], *keys: str) -> str:
    return ", ".join(facts[key] for key in keys if key in facts)


def _installation(environment: EnvironmentStatus, facts: dict[str, str]) -> str:
    engine = engine_of_fingerprint(facts)
    if not engine:
        return ""
    parts = [key for key in environment.settings if key.startswith(f"{engine.name}.")]
    if any(SETTINGS.has_trait(key, SettingTrait.COMPILES) for key in parts):
        return "built from source"
    versions = {name: facts.get(f"packages.{name}") for name in engine.distributions}
    packages = [f"{name} {version}" for name, version in versions.items() if version]
    origin = "own wheel" if f"{engine.name}.wheel" in parts else "package"
    return f"{origin} {', '.join(packages)}" if packages else ""


def _api(settings: dict[str, str]) -> str:
    if "command" in settings:
        return "own command"
    engine = ENGINES.get(settings.get("engine", "").lower())
    return "JavaScript" if engine and engine.in_browser else "Python"


def _answers(environment: EnvironmentStatus, facts: dict[str, str]) -> dict[str, str]:
    compilers = [value for key, value in facts.items() if key.endswith(".C++ Compiler")]
    on_gpu = [value for key, value in facts.items() if key.startswith("libraries.libcu")]
    wsl = facts.get("wsl", "no")
    return {
        "Runtime version": facts.get("runtime", ""),
        "Installation": _installation(environment, facts),
        "Commit": facts.get("build.git-commit-id", ""),
        "API": _api(environment.settings),
        "Python version": facts.get("python.version", ""),
        "Operating system": _joined(facts, "os", "kernel") + (f" ({wsl})" if wsl != "no" else ""),
        "Runs in": environment.launcher,
        "Virtual machine": facts.get("vm", ""),
        "Emulator": facts.get("emulator", ""),
        "Architecture": facts.get("cpu.architecture", ""),
        "Processor": facts.get("cpu.model", ""),
        "Logical cores": facts.get("cpu.count", ""),
        "Threads": facts.get("threads.runtime", ""),
        "Compiler": ", ".join(compilers),
        "Execution provider": facts.get("provider", ""),
        "Provider libraries": ", ".join(on_gpu),
        "GPU and driver": _joined(facts, "gpu.name", "gpu.driver"),
        "Program": environment.settings.get("program", ""),
        "Model file": environment.settings.get("model", ""),
        "Model SHA-256 begins": facts.get("hashes.model", ""),
        "Quantized model": facts.get("quantized", ""),
    }


def system_table(
    environments: list[EnvironmentStatus], facts: dict[str, dict[str, str]]
) -> ReportTable:
    described = [environment for environment in environments if environment.name in facts]
    answers = [_answers(environment, facts[environment.name]) for environment in described]
    rows = [
        [question, *(column[question] or "-" for column in answers)]
        for question in (answers[0] if answers else ())
        if any(column[question] for column in answers)
    ]
    return ReportTable(
        "System information", ["system", *(environment.name for environment in described)], rows
    )
