"""The mapping from a recipe's `task` to its `Task` class."""

from .base import Task
from .cvivit import CViViTTask
from .effect_tokenizer import EffectTokenizerTask
from .event_reader import EventReaderTask
from .gpt import GPTTask
from .maskgit import MaskGiTTask
from .retriever import RetrieverTask
from .scene_generator import SceneGeneratorTask
from .scene_story import SceneStoryTask
from .scene_tokenizer import SceneTokenizerTask
from .tokenizers import AudioVQVAETask, CompactVideoTokenizerTask, VideoVQVAETask

TASKS: dict[str, type[Task]] = {
    "video_tokenizer": CompactVideoTokenizerTask,
    "scene_tokenizer": SceneTokenizerTask,
    "video_vqvae": VideoVQVAETask,
    "audio_vqvae": AudioVQVAETask,
    "effect_tokenizer": EffectTokenizerTask,
    "generator": GPTTask,
    "scene_generator": SceneGeneratorTask,
    "retriever": RetrieverTask,
    "cvivit": CViViTTask,
    "story": MaskGiTTask,
    "scene_story": SceneStoryTask,
    "event_reader": EventReaderTask,
}
