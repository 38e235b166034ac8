"""Whether a model fits, and with which flags."""

import pytest

from doctor.knowledge import table
from doctor.knowledge.gpus import memory_sizes, models
from tests.support.command import doctor
from tests.support.driver import GIB, gpu
from tests.support.models import model_folder, write_safetensors
from tests.support.real import real_environment

LLAMA_70B = {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
}


@pytest.fixture
def judge(small, tmp_path, empty_environment):
    def run(*flags, serve=None, variables=None, scans=False, **changes):
        folder = model_folder(tmp_path / "model", **changes)
        needs_a_scan = scans or variables or any(small.site.iterdir())
        place = ["--python", small] if needs_a_scan else ["--from", empty_environment]
        place += ["--json", *flags]
        words = [*place, "--model", folder]
        words = ["run", "--dry-run", *place, "--", *serve.format(folder).split()] if serve else words
        return doctor(*words, variables=variables)

    return run


def flags(result):
    return " ".join(result.target("host")["model"]["flags"])


def test_flags_that_fit_are_in_the_verdict(judge):
    result = judge("--gpu", "rtx4090")
    length = int(flags(result).removeprefix("--max-model-len "))
    assert result.code == 0 and 30_000 < length < 50_000
    assert (
        f"fits with --max-model-len {length}." in result.json["verdict"]
        and "estimate" in result.json["verdict"]
    )


@pytest.mark.parametrize(
    ("card", "errors", "warnings"),
    [("rtx3060", ["gpu-memory"], []), ("rtx4080", [], ["gpu-memory"]), ("gb10", [], [])],
)
def test_only_a_lower_bound_is_an_error(judge, card, errors, warnings):
    result = judge("--gpu", card)
    assert (result.causes(), result.causes("warning")) == (errors, warnings)


def test_a_large_model_is_spread_over_the_gpus_that_are_visible(judge, stand_in):
    variables = stand_in(*["h100"] * 4)
    assert flags(judge(variables=variables, **LLAMA_70B)) == "--tensor-parallel-size 4 --max-model-len 131072"
    assert judge(variables=variables | {"CUDA_VISIBLE_DEVICES": "0"}, **LLAMA_70B).causes() == ["gpu-memory"]
    result = judge(serve="vllm serve {}", variables=variables, **LLAMA_70B)
    assert "--tensor-parallel-size 4" in result.target("host")["findings"][0]["fixes"][0]["instructions"][0]


def test_memory_in_use_is_a_warning_and_unified_memory_is_the_systems(judge, stand_in):
    assert judge(variables=stand_in(gpu("h100", memory_free=5 * GIB))).causes("warning") == ["gpu-memory"]
    unified = stand_in(gpu("gb10", memory_total=None))
    assert judge(variables=unified, num_hidden_layers=1).code == 0
    assert judge(variables=unified, num_hidden_layers=50_000).causes() == ["gpu-memory"]


@pytest.mark.parametrize("card", ["sm_90", None])
def test_without_a_known_memory_there_is_no_verdict(judge, card):
    assert judge(*(["--gpu", card] if card else [])).code == 3


@pytest.mark.parametrize(
    ("command", "card", "errors", "warnings"),
    [
        ("vllm serve {} --max-model-len 8k", "rtx4090", [], []),
        ("vllm serve {}", "rtx4090", [], ["gpu-memory"]),
        ("vllm serve {} --max_model_len=128K", "rtx4090", ["gpu-memory"], []),
        ("vllm serve {} --max-model-len 64K --kv-cache-dtype fp8", "rtx4090", [], []),
        ("python -m vllm.entrypoints.openai.api_server --model {} -tp 3", "h100", ["parallel-size"], []),
        ("python -m sglang.launch_server --model-path {} --tp 2", "rtx3060", [], []),
        ("vllm serve {} -q bitsandbytes --max-model-len 4096", "rtx3060", [], []),
        ("vllm serve {} --cpu-offload-gb 9 --max-model-len 4096", "rtx3060", [], []),
        ("vllm serve {} --dtype bfloat16 --max-model-len 4096", "V100 32GB", ["dtype-unsupported"], []),
        ("vllm serve {} --max-model-len 4096", "V100 32GB", [], ["dtype-unsupported"]),
        ("vllm serve {} --dtype float32 --max-model-len 4096", "rtx4090", ["gpu-memory"], []),
        ("vllm serve {} --max-model-len auto", "rtx4090", [], []),
        ("vllm serve --port=1 {} --max-model-len 4096 --gpu-memory-utilization 9e-1", "rtx4090", [], []),
        ("vllm serve {} -dp 4", "rtx3060", ["gpu-memory"], []),
        ("vllm serve {} --dtype half -q fp8 --max-model-len 4096", "V100 32GB", ["dtype-unsupported"], []),
    ],
)
def test_a_servers_command_is_judged_and_not_run(judge, command, card, errors, warnings):
    result = judge("--gpu", card, serve=command, scans=True)
    assert (result.causes(), result.causes("warning")) == (errors, warnings)


@pytest.mark.parametrize(
    ("more", "named", "on_a_small_card"),
    [
        ("--enable-lora --lora-modules a=b", "--enable-lora", ["gpu-memory"]),
        ("--speculative_config.model=draft", "--speculative-config", ["gpu-memory"]),
        ("--max-num-batched-tokens 64k", "a batch of 64000 tokens", ["gpu-memory"]),
        ("-q awq", "--quantization awq", []),
        ("--max-model-len 200000", "longer than the model's 131072", []),
        ("--hf-overrides {{}}", "--hf-overrides", []),
        ("--kv-cache-memory-bytes 1", "--kv-cache-memory-bytes", []),
        ("--decode-context-parallel-size 2", "--decode-context-parallel-size", []),
        ("--load-format bitsandbytes", "--load-format", []),
        ("--flag-of-next-year=hunter2hunter2", "--flag-of-next-year", []),
    ],
)
def test_a_flag_that_is_not_counted_leaves_the_fit_unknown(judge, more, named, on_a_small_card):
    command = "vllm serve {} --max-model-len 4096 " + more
    result = judge("--gpu", "h100", serve=command)
    assert flags(result) == "" and "By an estimate" not in result.json["verdict"]
    (unknown,) = [each for each in result.target("host")["unknowns"] if each["needed"]]
    assert named in unknown["why"] and "hunter2" not in unknown["why"]
    assert judge("--gpu", "rtx3060", serve=command).causes() == on_a_small_card


def test_flags_that_take_no_memory_change_no_verdict(judge):
    more = "--host 127.0.0.1 --port=1 --trust-remote-code --no-enable-prefix-caching --seed -1 --disable-log-stats"
    result = judge("--gpu", "h100", serve="vllm serve {} --max-num-batched-tokens 4096 " + more)
    assert not any(unknown["needed"] for unknown in result.target("host")["unknowns"]) and flags(result)


def test_layers_with_a_state_leave_the_fit_unknown(judge, tmp_path):
    result = judge("--gpu", "h100", layer_types=["full_attention", "linear_attention"])
    assert (result.code, flags(result)) == (3, "") and "linear_attention layers" in result.out
    for part, code in (("post_attention_layernorm", 0), ("mamba", 3)):
        tensors = {f"model.layers.0.{name}.weight": GIB for name in ("self_attn.k_proj", part)}
        write_safetensors(tmp_path / "model/model.safetensors", tensors)
        assert judge("--gpu", "h100", model_type="novel", num_hidden_layers=1).code == code


@pytest.mark.parametrize("flag", ["-tp 2", "--data-parallel-size 4"])
def test_a_command_that_asks_for_more_gpus_than_there_are(judge, stand_in, flag):
    assert judge(serve="vllm serve {} " + flag, variables=stand_in("h100")).causes() == ["parallel-size"]


@pytest.mark.parametrize(
    "command", ["python train.py", "vllm serve {} -tp two", "vllm serve --config a.yaml", "vllm serve"]
)
def test_a_command_that_cannot_be_judged_gets_one_line(judge, command):
    result = judge(serve=command)
    assert (result.code, result.err.count("\n")) == (2, 1), result


def test_each_card_with_a_memory_is_a_known_card():
    names = {name.strip() for row in table("gpus")["memory"].values() for name in row.split(",")}
    assert {name.removesuffix(" Laptop") for name in names} <= {model.name for model in models()}


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("A100", [40, 80]), ("NVIDIA A100-SXM4-40GB", [40]), ("A100-40G", [40]), ("a100_40gb", [40]), ("A10G", [24]),
        ("NVIDIA GH200 480GB", [96]), ("NVIDIA GH200 144G HBM3e", [144]), ("B300", [269]), ("B300 288GB", [269]),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", [16]), ("5090 mobile", [24]), ("RTX 4000 Ada Generation Laptop GPU", []),
        ("RTX PRO 6000 Blackwell Max-Q Workstation Edition", [96]), ("RTX 6000 Pro", [96]), ("H100 NVL", [94]),
        ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", [40]), ("NVIDIA-A100-SXM4-80GB-MIG-1g.10gb", [10]), ("A100 MIG", []),
        ("NVIDIA GeForce RTX 5090 D v2", [24]), ("RTX 4070 Ti", [12]), ("Jetson T4000", [64]),
    ],
)  # fmt: skip
def test_a_gpus_name_is_read_whole(name, sizes):
    assert memory_sizes(name) == sizes


def test_of_one_card_in_two_sizes_the_smaller_decides(judge):
    assert judge("--gpu", "A100 40GB,A100 80GB", num_hidden_layers=120).causes() == ["gpu-memory"]


@pytest.mark.real
@pytest.mark.parametrize(
    ("architecture", "kind", "found"),
    [
        ("LlamaForCausalLM", "llama", []),
        ("LaterForCausalLM", "llama", ["warning"]),
        ("LaterForCausalLM", "later", ["error"]),
    ],
)
def test_the_architecture_is_looked_for_in_the_real_vllm(tmp_path, architecture, kind, found):
    folder = model_folder(tmp_path, architectures=[architecture], model_type=kind)
    result = doctor("--python", real_environment("vllm-0.11.0"), "--gpu", "h100", "--model", folder, "--json")
    assert [f["severity"] for f in result.target()["findings"] if f["cause"] == "version-skew"] == found


def test_sglangs_architectures_are_read_from_its_files(judge, small):
    source = "class A: pass\nEntryClass = [\n    LlamaForCausalLM,\n    Other,\n]\n"
    small.add("sglang", "0.5.5", {"sglang/__init__.py": "", "sglang/srt/models/llama.py": source})
    result = judge("--gpu", "h100")
    assert result.code == 0 and flags(result) == "--context-length 131072"
    assert judge("--gpu", "h100", architectures=["Later"]).causes("warning") == ["version-skew"]
