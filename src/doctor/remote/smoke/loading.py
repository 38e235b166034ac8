"""Has an application do what needs no GPU: read a model's configuration, load a tokenizer, import its workers."""

from __future__ import annotations

import os

from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke import excuses, servers, tiny_model

_LOADERS = {"get_config": "a configuration", "get_tokenizer": "a tokenizer"}


def run(inputs: Facts) -> Facts:
    name = inputs["subject"]
    done, left = [], []
    for function in (each for each in _LOADERS if each in servers.FUNCTIONS.get(name, ())):
        load = servers.function_of(name, function)
        if not load:
            return {"status": "skipped", "detail": f"doctor finds no {function} in this {name}"}
        if not inputs["scratch"]:
            return {"status": "skipped", "detail": "there is no writable temporary folder"}
        load(tiny_model.write_with_tokenizer(os.path.join(inputs["scratch"], name)), trust_remote_code=False)
        done.append(_LOADERS[function])
    imported = False
    for worker in inputs["workers"][name]:
        try:
            imported = bool(servers.module_of(name, worker)) or imported
        except Exception as error:
            if not (inputs["why_cpu"] and excuses.lacks_a_gpu(error)):
                raise
            left.append(worker)
    if imported:
        done.append("its workers' modules")
    note = f"importing {', '.join(left)} needs a GPU, and {inputs['why_cpu']}" if left else ""
    if not done:
        return {"status": "skipped", "detail": note or f"{name} has none of the modules that doctor knows"}
    detail = f"{name} loaded {', '.join(done)}"
    return {"status": "passed", "detail": f"{detail}; skipped: {note}" if note else detail}
