"""Render the README's animation: the starter generator's first sample for each of the quickstart's prompts.

python benchmarks/starter_animation.py docs/samples.gif
"""

import sys
from textwrap import fill

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import mugen_story as ms
from mugen_story.allocator import keep_freed_memory
from mugen_story.cli.quickstart import PROMPTS

COLUMN_COUNT, TILE_SIZE, COLUMN_GAP, CAPTION_HEIGHT = 4, 256, 6, 46


def draw_grid(frames: np.ndarray) -> Image.Image:
    """Tile one frame per prompt, uint8 `(len(PROMPTS), 128, 128, 3)`, each under its caption."""
    column_width, row_height = TILE_SIZE + COLUMN_GAP, TILE_SIZE + CAPTION_HEIGHT
    row_count = len(PROMPTS) // COLUMN_COUNT
    image = Image.new("RGB", (COLUMN_COUNT * column_width - COLUMN_GAP, row_count * row_height), "white")
    font = ImageFont.load_default(15)
    for index, (prompt, frame) in enumerate(zip(PROMPTS, frames)):
        left, top = index % COLUMN_COUNT * column_width, index // COLUMN_COUNT * row_height
        image.paste(Image.fromarray(frame.repeat(2, 0).repeat(2, 1)), (left, top + CAPTION_HEIGHT))
        center = (left + TILE_SIZE / 2, top + CAPTION_HEIGHT / 2)
        ImageDraw.Draw(image).multiline_text(center, fill(prompt, 34), "#1f2330", font, "mm", align="center")
    return image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


def main() -> None:
    keep_freed_memory()
    pipe = ms.MugenPipeline.from_pretrained(ms.starter("generator"))
    videos = pipe(text=PROMPTS, output="video", seed=0, soundtrack=False).video
    images = [draw_grid(frames) for frames in videos.swapaxes(0, 1)]
    images[0].save(sys.argv[1], save_all=True, append_images=images[1:], duration=1000 / pipe.fps, loop=0)


if __name__ == "__main__":
    main()
