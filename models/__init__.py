"""Importing this package registers every model with `AutoConfig`, `AutoModel` and `AutoProcessor`."""

from transformers import AutoConfig, AutoFeatureExtractor, AutoModel, AutoProcessor

from . import media_tokenizer
from .agent.configuration_agent import MugenAgentConfig
from .agent.modeling_agent import MugenAgent
from .compact_video_tokenizer.configuration_compact_video_tokenizer import CompactVideoTokenizerConfig
from .compact_video_tokenizer.modeling_compact_video_tokenizer import CompactVideoTokenizer
from .cvivit.configuration_cvivit import CViViTConfig
from .cvivit.modeling_cvivit import CViViT
from .effect_tokenizer.configuration_effect_tokenizer import EffectTokenizerConfig
from .effect_tokenizer.modeling_effect_tokenizer import EffectTokenizer
from .event_reader.configuration_event_reader import EventReaderConfig
from .event_reader.modeling_event_reader import EventReader
from .gpt.configuration_gpt import MugenGPTConfig
from .gpt.modeling_gpt import MugenGPT
from .maskgit.configuration_maskgit import MaskGiTConfig
from .maskgit.modeling_maskgit import MaskGiT
from .processing_mugen import MugenProcessor
from .retriever.configuration_retriever import MugenRetrieverConfig
from .retriever.modeling_retriever import MugenRetriever
from .scene_generator.configuration_scene_generator import SceneGeneratorConfig
from .scene_generator.modeling_scene_generator import SceneGenerator
from .scene_tokenizer.configuration_scene_tokenizer import SceneTokenizerConfig
from .scene_tokenizer.modeling_scene_tokenizer import SceneTokenizer
from .vqvae.configuration_vqvae import AudioVQVAEConfig, VideoVQVAEConfig
from .vqvae.modeling_audio_vqvae import AudioVQVAE
from .vqvae.modeling_video_vqvae import VideoVQVAE

for _config_class, _model_class in (
    (AudioVQVAEConfig, AudioVQVAE),
    (CompactVideoTokenizerConfig, CompactVideoTokenizer),
    (CViViTConfig, CViViT),
    (EffectTokenizerConfig, EffectTokenizer),
    (EventReaderConfig, EventReader),
    (MaskGiTConfig, MaskGiT),
    (MugenAgentConfig, MugenAgent),
    (MugenGPTConfig, MugenGPT),
    (MugenRetrieverConfig, MugenRetriever),
    (SceneGeneratorConfig, SceneGenerator),
    (SceneTokenizerConfig, SceneTokenizer),
    (VideoVQVAEConfig, VideoVQVAE),
):
    AutoConfig.register(_config_class.model_type, _config_class)
    AutoModel.register(_config_class, _model_class)
    AutoFeatureExtractor.register(_config_class, MugenProcessor)
    if issubclass(_model_class, media_tokenizer.MediaTokenizer | MugenRetriever):
        AutoProcessor.register(_config_class, MugenProcessor)
