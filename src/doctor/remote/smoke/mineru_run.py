"""Has MinerU parse a one-page PDF, with the models that are already on the machine.

Its vLLM engine would take half of the GPU, so that is left to vLLM's own, smaller run.
"""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path

from doctor.remote.runtime.facts import Facts
from doctor.remote.smoke import offline, one_page_pdf, tiny_model

_NO_MODELS = "MinerU's models are not on this machine; mineru-models-download fetches them"


def run(inputs: Facts) -> Facts:
    if not inputs["scratch"]:
        return {"status": "skipped", "detail": "MinerU has no writable temporary folder"}
    if inputs["why_cpu"] or ("torch" in inputs["packages"] and tiny_model.obstacle(inputs)):
        os.environ.update(CUDA_VISIBLE_DEVICES="", MINERU_DEVICE_MODE="cpu")
    # Its layout library fetches a missing model from GitHub, and no variable turns that off.
    offline.refuse_network()
    document = Path(inputs["scratch"], "page.pdf")
    document.write_bytes(one_page_pdf.content())
    has_tiers = int(inputs["packages"]["mineru"].partition(".")[0]) >= 4
    how, markdown = _with_best_tier(document) if has_tiers else _with_pipeline(document)
    if not how:
        return {"status": "skipped", "detail": _NO_MODELS}
    if one_page_pdf.KEYWORD not in markdown:
        raise RuntimeError(f"MinerU did not find the page's text. It gave {markdown[:100]!r}")
    on_gpu = _used_gpu()
    where = "" if on_gpu else "; torch did not use a GPU"
    return {"status": "passed", "detail": f"MinerU parsed a page with {how}{where}", "on_gpu": on_gpu}


def _used_gpu() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized() and torch.cuda.max_memory_allocated())


def _with_best_tier(document: Path) -> tuple[str, str]:
    os.environ["MINERU_MODEL_SOURCE"] = "local"
    from mineru.config import config
    from mineru.model.download import verify_model_repo
    from mineru.model.registry import model_repos_for_tier
    from mineru.model.vlm.selector import resolve_vlm_engine
    from mineru.parser import parse

    is_small = resolve_vlm_engine() == "llama-cpp" and not config.model.vlm.server_url
    for tier in ("standard", "basic") if is_small else ("basic",):
        if all(verify_model_repo(repo).ready for repo in model_repos_for_tier(tier)):
            return f"its {tier} tier", parse(document, tier=tier).markdown()
    how = "its flash tier, which runs no model, as its models are not on this machine"
    return how, parse(document, tier="flash", ocr_mode="txt").markdown()


def _with_pipeline(document: Path) -> tuple[str, str]:
    """Two empty strings when a model is missing."""
    source, models = pipeline_models(document.parent)
    if not models:
        return "", ""
    os.environ["MINERU_MODEL_SOURCE"] = source
    from mineru.cli.common import do_parse

    output = document.with_name("parsed")
    switches = {"backend": "pipeline", "formula_enable": False, "table_enable": False}
    try:
        do_parse(str(output), [document.stem], [document.read_bytes()], ["ch"], **switches)
    except Exception as error:
        if _lacks_a_model(error, models):
            return "", ""
        raise
    return "its pipeline backend", "".join(page.read_text("utf-8") for page in output.rglob("*.md"))


def pipeline_models(scratch: Path) -> tuple[str, str]:
    """The value of MINERU_MODEL_SOURCE that needs no network, and the folder that it leads to."""
    # Read here, because MinerU's own reader imports torch.
    settings = Path.home() / os.environ.get("MINERU_TOOLS_CONFIG_JSON", "mineru.json")
    folders = json.loads(settings.read_text("utf-8")).get("models-dir") if settings.is_file() else None
    if folders and os.path.isdir(folders.get("pipeline") or ""):
        return "local", folders["pipeline"]
    from huggingface_hub.constants import HF_HUB_CACHE
    from mineru.utils.enum_class import ModelPath

    cached = os.path.join(HF_HUB_CACHE, "models--" + ModelPath.pipeline_root_hf.replace("/", "--"))
    if os.path.isdir(f"{cached}/snapshots"):
        return "huggingface", cached
    # ModelScope asks its server even for what it has, so MinerU is pointed at the folder.
    cache = Path(os.environ.get("MODELSCOPE_CACHE") or Path.home() / ".cache/modelscope")
    owner, name = ModelPath.pipeline_root_modelscope.replace(".", "*").split("/")
    forms = (f"**/{owner}/{name}/models", f"**/{owner}--{name}/snapshots/*/models")
    found = next((str(each.parent) for form in forms for each in cache.glob(form)), "")
    settings = scratch / "mineru.json"
    settings.write_text(json.dumps({"models-dir": {"pipeline": found}}))
    os.environ["MINERU_TOOLS_CONFIG_JSON"] = str(settings)
    return "local", found


def _lacks_a_model(error: Exception, models: str) -> bool:
    """MinerU fetches each model when it first needs it, so the folder may hold only some."""
    named = re.findall(re.escape(models.rstrip("/")) + r"/[^\s'\"]*[^\s'\".,:]", str(error))
    tried_download = type(error).__name__ == "LocalEntryNotFoundError" or offline.REFUSED in str(error)
    return tried_download or any(not os.path.exists(path) for path in named)
