"""The calls of transformers, peft and accelerate, on each of the papers' model classes."""

import copy
from functools import partial

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from support.models import (
    create_audio_vqvae,
    create_compact_tokenizer,
    create_gpt,
    create_random_ids,
    create_retriever,
    create_video_vqvae,
)
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModel, GenerationConfig, SuppressTokensLogitsProcessor

from mugen_story import models
from mugen_story.models.gpt.generation_gpt import ModuleDecoder, create_decoder
from mugen_story.models.utils.sampling import Sampling


def create_videos(frames=4):
    return torch.randint(256, (2, frames, 32, 32, 3), dtype=torch.uint8)


def create_text():
    return {"input_ids": torch.tensor([[1, 2, 3, 0], [4, 5, 0, 0]]), "attention_mask": torch.ones(2, 4).tril(2).flip(0)}


def create_gpt_case(**settings):
    model = create_gpt(**settings)
    model.config.directions = ["text->video"]
    inputs = {"input_ids": create_random_ids(model, "text", 2), "labels": create_random_ids(model, "video", 2)}
    return model, inputs | ({"plan_ids": torch.randint(3, (2, 4, 2))} if "plan" in settings else {})


def create_maskgit_case():
    tokens = {"video": {"vocab_size": 20, "grid": [6, 2, 3], "code_size": 3}, "text": {"vocab_size": 9, "grid": [4]}}
    settings = {"plan": [3, 4], "factorized_plan": True, "dropout": 0.1}
    model = models.MaskGiT(models.MaskGiTConfig(**tokens, width=32, layers=2, heads=2, hint_size=2, **settings))
    model.video.codebook.normal_()
    video = {"video_ids": torch.randint(20, (2, 6, 2, 3)), "masked": torch.rand(2, 6, 2, 3) < 0.5}
    return model, create_text() | video | {"plan_ids": torch.randint(3, (2, 11, 2))}


def create_cvivit_case():
    config = models.CViViTConfig(size=32, width=32, heads=2, spatial_layers=1, temporal_layers=1, vocab_size=16)
    return models.CViViT(config), {"videos": create_videos(3)}


CASES = {
    "video_vqvae": lambda: (create_video_vqvae(), {"videos": create_videos()}),
    "audio_vqvae": lambda: (create_audio_vqvae(), {"audio": 0.1 * torch.randn(2, 2048)}),
    "compact_tokenizer": lambda: (create_compact_tokenizer(), {"videos": create_videos()}),
    "cvivit": create_cvivit_case,
    "gpt": partial(create_gpt_case, plan=(3, 4), factorized_plan=True, dropout=0.1),
    "paper_gpt": partial(create_gpt_case, style="paper"),
    "maskgit": create_maskgit_case,
    "retriever": lambda: (
        create_retriever(),
        create_text() | {"videos": create_videos(), "audio": 0.1 * torch.randn(2, 70_560)},
    ),
}
GENERATORS = ["gpt", "paper_gpt", "maskgit"]
on_generators = pytest.mark.parametrize("case", GENERATORS, indirect=True)


@pytest.fixture(params=CASES)
def case(request):
    torch.manual_seed(0)
    model, inputs = CASES[request.param]()
    with torch.no_grad():
        model.train()(**inputs)  # initializes a learned codebook
    return model.eval(), inputs


@torch.no_grad()
def compute_loss(model, inputs):
    return model(**inputs).loss


def generate_ids(model, inputs, **options):
    prompt = {name: inputs[name] for name in ("input_ids", "attention_mask") if name in inputs}
    return model.generate(**prompt, **{"seed": 0} | options)


def add_random_adapter(model, target_modules="all-linear", **settings):
    if isinstance(model, models.AudioVQVAE):  # it has only convolutions
        target_modules = [name for name, module in model.named_modules() if isinstance(module, nn.Conv1d)]
    config = LoraConfig(r=2, lora_alpha=2, target_modules=target_modules, init_lora_weights=False, **settings)
    return get_peft_model(copy.deepcopy(model), config).eval()


class RecordingStreamer:
    def __init__(self):
        self.values, self.has_ended = [], False

    def put(self, value):
        self.values.append(value)

    def end(self):
        self.has_ended = True


def test_config_names_embeddings_and_hidden_states(case):
    model, inputs = case
    config, outputs = model.config, model(**inputs, output_hidden_states=True)
    assert config.hidden_size == config.width and len(outputs.hidden_states) > config.num_hidden_layers
    assert config.hidden_size in outputs.hidden_states[0].shape[1:]
    if not isinstance(model, models.AudioVQVAE | models.CompactVideoTokenizer):  # these have no attention
        assert config.hidden_size % config.num_attention_heads == 0
    assert model(**inputs).hidden_states is None
    assert torch.equal(model(**inputs, return_dict=False)[0], outputs.loss)
    assert model._no_split_modules and model._no_split_modules <= {type(module).__name__ for module in model.modules()}
    with pytest.raises(ValueError, match="does not support output_attentions"):
        model(**inputs, output_attentions=True)

    embedding = copy.deepcopy(model.get_input_embeddings())
    if "input_ids" in inputs:
        assert embedding(inputs["input_ids"]).shape == (*inputs["input_ids"].shape, config.hidden_size)
    embedding.register_forward_hook(lambda module, args, output: -30 * output)
    model.set_input_embeddings(embedding)
    assert model.get_input_embeddings() is embedding and not torch.isclose(compute_loss(model, inputs), outputs.loss)


def test_flop_counter_runs_without_gradients(case):
    with FlopCounterMode(display=False) as counter:
        compute_loss(*case)
    assert counter.get_total_flops() > 0


def test_device_map_and_sdpa_preserve_the_outputs(case, tmp_path):
    model, inputs = case
    model.save_pretrained(tmp_path, remote_code=False)
    on_disk = {name: "disk" for name, _ in model.named_children()} | {"quantizer": "cpu", "temperatures": "cpu"}
    on_disk = {name: device for name, device in on_disk.items() if hasattr(model, name)}
    for device_map in ("auto", on_disk):
        loaded = AutoModel.from_pretrained(
            tmp_path, device_map=device_map, attn_implementation="sdpa", offload_folder=tmp_path / "offload"
        )
        torch.testing.assert_close(compute_loss(loaded, inputs), compute_loss(model, inputs), rtol=1e-3, atol=0)
        if model.can_generate() and loaded.device == model.device:
            assert torch.equal(generate_ids(loaded, inputs), generate_ids(model, inputs))
    assert any(parameter.is_meta for parameter in loaded.parameters())


@pytest.mark.parametrize("has_adapter", [False, True])
@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
def test_activation_checkpointing_stores_less_and_preserves_gradients_and_buffers(case, has_adapter):
    model, inputs = case
    model = add_random_adapter(model) if has_adapter else model

    def run_step(model):
        saved_sizes = {}

        def record_size(tensor):
            saved_sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
            loss = model.train()(**inputs).loss
        loss.backward()
        gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
        return sum(saved_sizes.values()), (loss, gradients, dict(model.named_buffers()))

    checkpointed = copy.deepcopy(model)
    checkpointed.gradient_checkpointing_enable({"use_reentrant": has_adapter})
    (full_size, expected), (size, actual) = run_step(model), run_step(checkpointed)
    torch.testing.assert_close(actual, expected)
    assert size < full_size * (1 if has_adapter else 0.9)


def test_lora_on_all_linear_layers_trains_saves_and_merges(case, tmp_path):
    model, inputs = case
    adapted = add_random_adapter(model)
    adapted.train()(**inputs).loss.backward()
    unused_prefixes = ("sides.audio", "sides.text.head")  # of other directions
    for name, weight in adapted.named_parameters():
        if weight.requires_grad and not any(prefix in name for prefix in unused_prefixes):
            assert weight.grad is not None and weight.grad.any(), name
    loss = compute_loss(adapted.eval(), inputs)
    assert not torch.isclose(loss, compute_loss(model, inputs))
    adapted.save_pretrained(tmp_path)
    assert torch.equal(compute_loss(PeftModel.from_pretrained(model, tmp_path), inputs), loss)
    torch.testing.assert_close(compute_loss(adapted.merge_and_unload(), inputs), loss, rtol=1e-4, atol=0)


@pytest.mark.parametrize("case", ["gpt", "cvivit"], indirect=True)
def test_add_adapter_saves_an_adapter_that_load_adapter_reads(case, tmp_path):
    model, inputs = case
    adapted = copy.deepcopy(model)
    adapted.add_adapter(LoraConfig(target_modules="all-linear", init_lora_weights=False))
    adapted.save_pretrained(tmp_path)
    base_loss = compute_loss(model, inputs)
    model.load_adapter(str(tmp_path))
    assert compute_loss(model.eval(), inputs) == compute_loss(adapted.eval(), inputs) != base_loss


def test_hooks_and_wrappers_apply_to_every_layer(case):
    model, inputs = case
    expected_loss = model(**inputs).loss
    expected_loss.backward()
    used_names, called_names = set(), set()
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear | nn.Embedding | nn.modules.conv._ConvNd) and module.weight.grad is not None:
            used_names.add(name)
            module.register_forward_hook(lambda *args, name=name: called_names.add(name))
            model.set_submodule(name, nn.Sequential(module))
    torch.testing.assert_close(compute_loss(model, inputs), expected_loss)
    assert called_names == used_names


def test_lora_applies_to_the_convolutions_of_the_video_vqvae():
    model, inputs = CASES["video_vqvae"]()
    adapted = add_random_adapter(model, ["mix", "encoder.steps.0", "encoder.steps.2", "to_latents"])
    latents = adapted(**inputs).latents
    assert not torch.allclose(latents, model.eval()(**inputs).latents, atol=1e-3)
    torch.testing.assert_close(adapted.merge_and_unload()(**inputs).latents, latents)


@on_generators
@pytest.mark.parametrize("task_type", [None, "CAUSAL_LM"])
def test_generate_applies_adapters(case, task_type):
    model, inputs = case
    adapted = add_random_adapter(model, task_type=task_type)
    ids, base_ids = generate_ids(adapted, inputs), generate_ids(model, inputs)
    assert not torch.equal(ids, base_ids) and compute_loss(adapted, inputs) != compute_loss(model, inputs)
    with adapted.disable_adapter():
        assert torch.equal(generate_ids(adapted, inputs), base_ids)
    assert torch.equal(generate_ids(adapted.merge_and_unload(), inputs), ids)


@pytest.mark.parametrize("case", ["gpt", "paper_gpt"], indirect=True)
@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_adapters_apply_in_reduced_precision(case, precision):
    model, inputs = case
    adapted = add_random_adapter(model, ["qkv", "expand", "contract"])

    def compute_first_logits(model, precision):
        steps = []
        processor = lambda ids, scores: steps.append(scores.clone()) or scores  # noqa: E731
        generate_ids(model, inputs, precision=precision, logits_processor=[processor], do_sample=False)
        return steps[0]

    expected = compute_first_logits(adapted, "float32")
    error = (compute_first_logits(adapted, precision) - expected).norm()
    assert 0 < error < 0.1 * (compute_first_logits(model, "float32") - expected).norm()


def test_only_a_modified_model_loses_its_fused_decoder():
    blocks = create_gpt().blocks
    create = partial(create_decoder, blocks, 8, None, "int8", torch.device("cpu"))
    assert not isinstance(create(), ModuleDecoder)
    blocks[1].perceptron_norm.register_forward_pre_hook(lambda *args: None)
    assert isinstance(create(), ModuleDecoder)


@on_generators
def test_generate_takes_the_stock_arguments(case):
    model, inputs = case
    generate = partial(generate_ids, model, inputs)
    sampled, greedy = generate(), generate(do_sample=False)
    assert not torch.equal(sampled, greedy) and not torch.equal(generate(guidance_scale=4.0), sampled)
    for options in ({"top_k": 1}, {"top_p": 1e-6}, {"temperature": 0}):
        assert torch.equal(generate(seed=5, **options), greedy)
    config = GenerationConfig(do_sample=True, top_k=1, pad_token_id=0, num_beams=1)
    assert torch.equal(generate(generation_config=config), greedy)
    assert torch.equal(generate(generation_config=config, top_k=0), sampled)
    assert torch.equal(generate(num_return_sequences=2, seed=[0, 7, 1, 8])[::2], sampled)
    assert generate(logits_processor=[SuppressTokensLogitsProcessor(range(15))]).min() >= 15

    streamer = RecordingStreamer()
    assert torch.equal(generate(streamer=streamer), sampled)
    prompt, *steps = streamer.values
    streamed = steps[-1] if isinstance(model, models.MaskGiT) else torch.stack(steps, 1)
    assert torch.equal(prompt, inputs["input_ids"]) and torch.equal(streamed, sampled.flatten(1)) and streamer.has_ended
    for name, value in {"num_beams": 2, "max_new_tokens": 5, "temprature": 0}.items():
        with pytest.raises(ValueError, match=f"does not support {name}={value}"):
            generate(**{name: value})


@on_generators
def test_generation_config_is_saved_and_optional(case, tmp_path):
    model, inputs = case
    sampled = generate_ids(model, inputs)
    model.set_default_sampling(Sampling(guidance_scale=2))
    model.generation_config.top_k = 3
    model.save_pretrained(tmp_path, remote_code=False)
    assert GenerationConfig.from_pretrained(tmp_path).top_k == 3
    ids = generate_ids(AutoModel.from_pretrained(tmp_path), inputs)
    (tmp_path / "generation_config.json").unlink()
    loaded = AutoModel.from_pretrained(tmp_path)
    assert torch.equal(generate_ids(loaded, inputs, guidance_scale=2, top_k=3), ids) and not torch.equal(ids, sampled)
    assert torch.equal(generate_ids(loaded, inputs), sampled)


@pytest.mark.parametrize("case", ["paper_gpt"], indirect=True)
def test_gpt_ignores_labels_of_minus_100(case):
    model, inputs = case
    logits, labels = model(**inputs).logits, inputs["labels"].flatten(1).clone()
    labels[:, 10:] = -100
    expected = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
    torch.testing.assert_close(compute_loss(model, inputs | {"labels": labels}), expected)


def test_paper_gpt_numbers_the_padding_of_a_stock_tokenizer_call():
    model, inputs = CASES["paper_gpt"]()
    padded = {"input_ids": torch.tensor([[3, 4, 0, 0, 0]] * 2), "attention_mask": torch.tensor([[1, 1, 0, 0, 0]] * 2)}
    numbered = {"input_ids": torch.tensor([[3, 4, 17, 18, 19]] * 2)}
    assert torch.equal(compute_loss(model, inputs | padded), compute_loss(model, inputs | numbered))
    assert torch.equal(generate_ids(model, padded), generate_ids(model, numbered))
