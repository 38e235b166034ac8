"""An environment as a requirements file, which pip or uv installs again."""

from pathlib import Path

from doctor.model.snapshot.environment import Environment, Package
from doctor.remote.runtime.secrets import redact
from doctor.repair.wheels.indexes import index_settings


def write_lock(environment: Environment, run: str) -> str | None:
    """Beside the run's journal. Gives its path, unless it cannot be written."""
    lines = ["# Install with --no-deps: a pin that the GPU cannot work with may have given way."]
    torch, index = environment.package("torch"), index_settings().torch_index
    if torch and index and (variant := torch.version.partition("+")[2]):
        lines += [
            "# uv also needs --index-strategy unsafe-best-match.",
            f"--extra-index-url {index}/{variant}",
        ]
    lines += sorted(map(_requirement, environment.packages))
    path = Path(environment.state_folder, "runs", run, "requirements.txt")
    try:
        path.write_text(redact("\n".join(lines)) + "\n", "utf-8")
    except OSError:
        return None
    return str(path)


def _requirement(package: Package) -> str:
    if package.origin:
        return f"-e {package.origin}" if package.editable else f"{package.name} @ {package.origin}"
    return f"{package.name}=={package.version}"
