"""The fixes that are settings of a Compose service: variables, the GPU, shared memory, an image, a command."""

import difflib
import shlex
from collections.abc import Sequence
from typing import Any

from doctor.knowledge import mineru
from doctor.model.errors import DoctorError
from doctor.model.snapshot.container import Document
from doctor.model.steps import ServiceSetting, SetVariable, Step
from doctor.places.docker.compose import Compose, words
from doctor.places.docker.compose_file import ComposeFileError
from doctor.places.docker.journal import Edit
from doctor.repair.change import NotApplicableError


class Settings:
    """Gathers edits of one service. Nothing is written."""

    def __init__(self, compose: Compose) -> None:
        self._compose = compose
        self._name = compose.service.name
        self._files = list(compose.files)

    @property
    def edits(self) -> list[Edit]:
        pairs = zip(self._compose.files, self._files, strict=True)
        return [Edit(old.path, old.text, new.text) for old, new in pairs if old.text != new.text]

    def take_step(self, step: Step) -> bool:
        """False for a step that is no setting."""
        match step:
            case SetVariable(value=str(value), tool_path=None):
                self.set_variable(step.name, value)
            case ServiceSetting(setting="gpu"):
                self._grant_gpu()
            case ServiceSetting(setting="shm_size"):
                self._set("shm_size", step.value)
            case ServiceSetting():
                self.set_variable(step.setting, step.value)
            case _:
                return False
        return True

    def set_image(self, name: str) -> None:
        self._set("image", name)
        if self._written("pull_policy") not in (None, "never", "missing", "if_not_present"):
            self._set("pull_policy", "never")

    def set_variable(self, name: str, value: str) -> None:
        written, value = self._written("environment"), value.replace("$", "$$")
        if isinstance(written, list):
            new = f"{name}={value}"
            entries = [new if str(entry).partition("=")[0] == name else entry for entry in written]
            self._set("environment", entries if new in entries else [*entries, new])
        else:
            self._set("environment", {**(written or {}), name: value})

    def switch_mineru(self, version: str, image: Document) -> bool:
        """False where neither its command nor a variable decides MinerU's backend."""
        entry_point, arguments = self._compose.command_of(self._name, image)
        command = [*entry_point, *arguments]
        found = mineru.fallback(version, command)
        if found is None or found.left_to_caller or (found.command == command and not found.variables):
            return False
        for name, value in found.variables.items():
            self.set_variable(name, value)
        grown = len(found.command) - len(command)
        split = len(entry_point) + (grown if found.command[: len(entry_point)] != entry_point else 0)
        if found.command[:split] != entry_point:
            if self._written("entrypoint") is None and self._written("command") is None and arguments:
                # An entry point of the service's own takes the image's arguments away.
                self._set("command", _escaped(found.command[split:]))
            self._set_command("entrypoint", version, [], found.command[:split])
        if found.command[split:] != arguments:
            self._set_command("command", version, entry_point, found.command[split:])
        return True

    def _set_command(self, key: str, version: str, before: Sequence[str], result: Sequence[str]) -> None:
        """Changes it as it is written, so that its quoting and its ${VARIABLES} stay."""
        written, changed = self._written(key), None
        if isinstance(written, str):
            start = f"{shlex.join(before)} "
            found = mineru.fallback(version, ["sh", "-c", start + written.replace("\n", " ")])
            changed = found.command[2][len(start) :] if found else None
            if changed and written.endswith("\n") and "\n" not in written[:-1]:
                changed = f"{changed[:-1]}\n"
        elif written is not None:
            found = mineru.fallback(version, [*before, *words(written)])
            changed = found.command[len(before) :] if found else None  # type: ignore[assignment]
        self._set(key, changed if changed and words(changed) != words(written) else _escaped(result))

    def _grant_gpu(self) -> None:
        engine = self._compose.client.engine
        device: Document = {"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}
        if engine.has_cdi and not engine.has_hook:
            device = {"driver": "cdi", "device_ids": ["nvidia.com/gpu=all"], "capabilities": ["gpu"]}

        def with_device(written: Any, path: Sequence[str]) -> Any:
            if not path:
                return [*(written or ()), device]
            return {**(written or {}), path[0]: with_device((written or {}).get(path[0]), path[1:])}

        self._set("deploy", with_device(self._written("deploy"), ("resources", "reservations", "devices")))

    def _file_for(self, key: str) -> int:
        """The last file that sets the key, since that one counts; else the first that has the service."""
        having = [index for index, file in enumerate(self._files) if self._name in file.services]
        if not having:
            raise NotApplicableError(f"{self._name} comes from a file that {self._files[0].path} includes.")
        return next((i for i in reversed(having) if key in self._files[i].services[self._name]), having[0])

    def _written(self, key: str) -> Any:
        return self._files[self._file_for(key)].services[self._name].get(key)

    def _set(self, key: str, value: Any) -> None:
        index = self._file_for(key)
        try:
            self._files[index] = self._files[index].with_setting(self._name, key, value)
        except ComposeFileError as error:
            raise NotApplicableError(f"{error} Set its `{key}` yourself.") from error


def shown(edit: Edit) -> list[str]:
    before, after = edit.before.splitlines(), edit.after.splitlines()
    lines = []
    for kind, start, end, new_start, new_end in _matcher(before, after).get_opcodes():
        if kind != "equal":
            lines += [f"{edit.path}:{n + 1}: remove `{before[n].strip()}`" for n in range(start, end)]
            lines += [f"{edit.path}:{n + 1}: add `{after[n].strip()}`" for n in range(new_start, new_end)]
    return lines


def reverted(edit: Edit, present: str) -> str:
    """The file without this edit, and with whatever the person has changed elsewhere in it since."""
    if present in (edit.before, edit.after):
        return edit.before
    before, after, lines = (text.splitlines(keepends=True) for text in (edit.before, edit.after, present))
    blocks = _matcher(after, lines).get_matching_blocks()
    now_at = {old + offset: new + offset for old, new, size in blocks for offset in range(size)}
    for kind, start, end, old_start, old_end in reversed(_matcher(after, before).get_opcodes()):
        if kind == "equal":
            continue
        places = [now_at.get(number, -1) for number in range(start, max(end, start + 1))]
        if -1 in places or places[-1] - places[0] != len(places) - 1:
            where = f"near line {start + 1}, where doctor's edit was"
            raise DoctorError(f"{edit.path} has changed since, {where}.")
        lines[places[0] : places[0] + end - start] = before[old_start:old_end]
    return "".join(lines)


def _matcher(first: list[str], second: list[str]) -> "difflib.SequenceMatcher[str]":
    return difflib.SequenceMatcher(None, first, second, autojunk=False)


def _escaped(command: Sequence[str]) -> list[str]:
    return [word.replace("$", "$$") for word in command]
