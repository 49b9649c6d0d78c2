"""Random weights for each backbone, in the published file formats. The networks are tiny where the backbone allows."""

import re
import warnings
from pathlib import Path

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel
from torch import nn
from torch.nn import functional as F

_MIXED_BLOCKS = ("3b", "3c", "4b", "4c", "4d", "4e", "4f", "5b", "5c")


def write_weights(name, directory, seed=0):
    """Write seeded random weights, and return the path for `load_backbone(name, path)`."""
    path = Path(directory) / f"{name}-{seed}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        globals()[f"_write_{name}"](path)
    return path


def randomize_weights(weights):
    """Initialize a state dict in place so that every tensor affects the output and activations do not vanish."""
    for key, value in weights.items():
        if not value.is_floating_point():
            continue
        if "bias_table" in key:
            value.normal_(0, 0.3)
        elif value.ndim > 1:
            value.normal_(0, (2 / value[0].numel()) ** 0.5)
        elif key.endswith(("weight", "running_var", "gamma")):
            value.uniform_(0.7, 1.3)
        else:
            value.normal_(0, 0.05)
    return weights


def _rename_keys(weights, *rules):
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    return weights


def _write_i3d(path, width=4):
    units = {"Conv3d_1a_7x7": (width, 3, 7), "Conv3d_2b_1x1": (width, width, 1), "Conv3d_2c_3x3": (4 * width, width, 3)}
    for block in _MIXED_BLOCKS:
        units |= {f"Mixed_{block}.{branch}": (width, 4 * width, 1) for branch in ("b0", "b1a", "b2a", "b3b")}
        units |= {f"Mixed_{block}.{branch}": (width, width, 3) for branch in ("b1b", "b2b")}
    weights = nn.Conv3d(4 * width, 8, 1).state_dict(prefix="logits.conv3d.")
    for unit, (outputs, inputs, kernel) in units.items():
        weights |= nn.Conv3d(inputs, outputs, kernel, bias=False).state_dict(prefix=f"{unit}.conv3d.")
        weights |= nn.BatchNorm3d(outputs).state_dict(prefix=f"{unit}.bn.")
    torch.save(randomize_weights(weights), path)


class _TorchScriptStub(nn.Module):
    """A small network with the call signature of the published I3D TorchScript module."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv3d(3, 8, (9, 16, 16), (9, 16, 16))

    def forward(self, x, rescale: bool = False, resize: bool = False, return_features: bool = False):
        assert rescale and resize and return_features
        x = F.interpolate(x.float() / 127.5 - 1, [x.shape[2], 224, 224], mode="trilinear")
        return self.convolution(x).relu().mean((2, 3, 4))


def _write_i3d_torchscript(path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(_TorchScriptStub()).save(str(path))


def _write_vggsound(path):
    from torchvision.models import resnet18

    network = resnet18(num_classes=309)
    network.conv1 = nn.Conv2d(1, 64, 7, bias=False)
    torch.save({"model_state_dict": randomize_weights(network.state_dict(prefix="audnet."))}, path)


def _write_inception(path):
    from mugen_story.evaluation.backbones.inception import make_network

    torch.save(randomize_weights(make_network().state_dict()), path)


def _write_dual_encoder(path, model_class, **vision_options):
    characters = sorted(ByteLevel.alphabet())
    vocabulary = [*characters, *(f"{character}</w>" for character in characters), "<|startoftext|>", "<|endoftext|>"]
    transformers.CLIPTokenizer({token: token_id for token_id, token in enumerate(vocabulary)}, []).save_pretrained(path)
    encoder_options = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = model_class.config_class(
        text_config=encoder_options
        | {"vocab_size": len(vocabulary), "bos_token_id": len(vocabulary) - 2, "eos_token_id": len(vocabulary) - 1},
        vision_config=encoder_options | {"image_size": 32, "patch_size": 8} | vision_options,
        projection_dim=16,
    )
    model_class(config).save_pretrained(path)


def _write_clip(path):
    _write_dual_encoder(path, transformers.CLIPModel)


def _write_xclip(path):
    _write_dual_encoder(path, transformers.XCLIPModel, mit_hidden_size=16, mit_intermediate_size=32)


def _write_dover(path):
    from mugen_story.evaluation.backbones.dover_networks import DoverNetwork

    weights = _rename_keys(
        randomize_weights(DoverNetwork(4, [1, 1, 1, 2], [1, 1, 2, 2], [1, 1, 2, 1]).state_dict()),
        (
            r"features\.(\d)",
            lambda match: f"layers.{int(match[1]) // 2}.{'downsample' if int(match[1]) % 2 else 'blocks'}",
        ),
        (r"^swin", "technical_backbone"),
        (r"mlp\.(\d)", lambda match: "mlp.fc1" if match[1] == "0" else "mlp.fc2"),
        (r"^convnext\.8", "convnext.norm"),
        (
            r"^convnext\.(\d)",
            lambda match: f"convnext.{'stages' if int(match[1]) % 2 else 'downsample_layers'}.{int(match[1]) // 2}",
        ),
        (r"^convnext", "aesthetic_backbone"),
        (r"head\.(\d)", lambda match: "head.fc_hid" if match[1] == "0" else "head.fc_last"),
    )
    torch.save(weights, path)


def _write_retriever(path):
    from mugen_story.models import MugenProcessor, MugenRetriever, MugenRetrieverConfig
    from mugen_story.models.tokenization_text import train_text_tokenizer

    dimensions = {"size": 32, "frames": 16, "fps": 5, "width": 16, "layers": 1, "embedding_size": 8, "text_length": 32}
    config = MugenRetrieverConfig(style="compact", antialias=True, text_vocab_size=300, **dimensions)
    MugenRetriever(config).save_pretrained(path)
    tokenizer = train_text_tokenizer(["Mugen jumps to the left and kills a snail"], 300, config.text_length)
    MugenProcessor.from_model_config(config, tokenizer).save_pretrained(path)
