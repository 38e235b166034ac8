"""The C compiler or Python's headers are missing, or the compiler does not suit the CUDA toolkit.

Triton, and so `torch.compile`, vLLM and SGLang, build a small C module on first use. That needs `gcc` or
`clang`, and `Python.h`; slim images have neither. `nvcc` also accepts only compilers up to a certain
version.

It shows as "Failed to find C compiler", "Python.h: No such file or directory" or "unsupported GNU
version".

On Debian and Ubuntu, install `build-essential` and `python3-dev`. For `nvcc`, install a compiler that it
accepts and name it in `NVCC_CCBIN`, `CC` and `CXX`.

`doctor --fix` puts a gcc beside the environment, without root. Python's headers must come from the system.
"""

from collections.abc import Iterator
from typing import Any

from doctor.causes import Cause
from doctor.model.findings import Finding, Observation, Severity
from doctor.model.snapshot.environment import Environment, Triton
from doctor.model.text import listed, major_minor, powershell_line
from doctor.stack import toolkits
from doctor.stack.context import CheckContext


def check_environment(context: CheckContext, environment: Environment) -> Iterator[Observation]:
    if environment.has_python_headers is None or not environment.torch_cuda:
        return
    if environment.is_windows:
        yield from _triton_cannot_build(context, environment)
        return
    yield from _for_triton(context, environment)
    toolkit = toolkits.in_use(environment)
    for builder in toolkits.builders(context, environment):
        if builder.prebuilt or not (toolkit and toolkit.release):
            continue
        if rejected := toolkits.rejected_compiler(environment, toolkit):
            summary = f"{builder.title}'s nvcc {toolkit.release} does not accept gcc {rejected.version}."
            newest = toolkit.newest_gcc
            evidence = [f"{toolkit.nvcc} takes gcc up to {newest}", f"nvcc is given {rejected.path}"]
            advice = f"Install gcc and g++ {newest} or older, and name them in CC and CXX."
            values: dict[str, Any] = {"build_tools": f"gcc {newest}", "build_tool_commands": [advice]}
            if rejected.name == "CC":
                values["compiler_user"] = builder.title
            else:
                values |= toolkits.toolkit_fix(context, environment)
        elif not toolkits.compiler(environment, "CXX", "g++", "c++"):
            summary = f"{builder.title} compiles kernels on first use, and finds no C++ compiler."
            evidence = [f"CXX names none, and no g++ is on the PATH of {environment.variables_source}"]
            values = {"compiler_user": builder.title, **_commands(context, environment, compiler=True)}
        else:
            continue
        severity: Severity = "error" if builder.needed else "warning"
        yield Finding(severity, summary, evidence, builder.package, values=values)


def _for_triton(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    if environment.triton is None or not any(gpu.capability >= 70 for gpu in context.gpus):
        return
    named = environment.variables.get("CC")
    has_compiler = toolkits.compiler(environment, *(["CC"] if named else ["gcc", "clang"])) is not None
    lacking: dict[str, str] = {}
    if not has_compiler:
        searched = f"no gcc or clang is on the PATH of {environment.variables_source}"
        lacking["C compiler"] = f"CC={named} names no program" if named else searched
    if not environment.has_python_headers:
        lacking["Python.h"] = f"Python {environment.python_version} was installed without its headers"
    if not lacking:
        return
    values = _commands(context, environment, compiler=not has_compiler)
    # Debian's Python.h includes a file that only Debian's own gcc finds.
    if environment.has_python_headers and not environment.python_headers_need_system_gcc:
        values["compiler_user"] = "Triton"
    yield _triton_lacks(environment.triton, lacking, environment.server, values)


def _triton_lacks(triton: Triton, lacking: dict[str, str], server: str, values: dict[str, Any]) -> Finding:
    """`lacking` has the evidence for each thing that is missing."""
    summary = f"Triton builds a C module on first use, and finds no {' and no '.join(lacking)}."
    user = f"{server} needs Triton" if server else "torch.compile needs Triton; other use of torch does not"
    return Finding(
        "error" if server else "warning", summary, [*lacking.values(), user], triton.package, values=values
    )


def _commands(context: CheckContext, environment: Environment, compiler: bool) -> dict[str, Any]:
    """The values for fixes/system-compiler.toml."""
    python = "python" + major_minor(environment.python_version)
    # What is missing, with its packages on Debian and on Fedora.
    missing = {"a C and C++ compiler": ("build-essential", "gcc gcc-c++")} if compiler else {}
    if not environment.has_python_headers:
        missing["Python's headers"] = f"{python}-dev", f"{python}-devel"
    families = set(context.machine.platform.families)
    if "debian" in families:
        command = "sudo apt install " + " ".join(debian for debian, _ in missing.values())
    elif families & {"fedora", "rhel"}:
        command = "sudo dnf install " + " ".join(fedora for _, fedora in missing.values())
    else:
        command = f"Install {listed(missing)} with this system's package manager."
    return {"build_tools": listed(missing), "build_tool_commands": [command]}


def _triton_cannot_build(context: CheckContext, environment: Environment) -> Iterator[Finding]:
    if environment.triton is None or not context.gpus:
        return
    named, found = environment.variables.get("CC"), {compiler.name for compiler in environment.compilers}
    lacking, commands = {}, []
    if named and "CC" not in found:
        lacking["C compiler"] = f"CC={named} names no program"
        commands.append("Remove-Item Env:CC")
    elif not found - {"CXX"}:
        lacking["C compiler"] = "this triton-windows brings none, and Visual Studio's cl.exe is not installed"
        commands.append(
            "Install Visual Studio's Build Tools, with the workload Desktop development with C++."
        )
    if not environment.has_python_headers:
        version, folder = environment.python_version, environment.prefix.replace("/", "\\")
        lacking["Python.h"] = (
            f"Python {version} has no include and libs folders, as is usual for an embedded one"
        )
        source = f'"$(Split-Path (uv python find --managed-python {version}))\\{{}}"'
        commands.append(f"uv python install {version}")
        commands += [
            f"Copy-Item -Recurse -Force {source.format(each)} {powershell_line([folder])}"
            for each in ("include", "libs")
        ]
    if lacking:
        values = {"build_tools": f"the {listed(lacking)} that Triton needs", "build_tool_commands": commands}
        yield _triton_lacks(environment.triton, lacking, "", values)


CAUSE = Cause(__doc__, check_environment=check_environment)
