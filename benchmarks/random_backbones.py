"""Write a DistilBERT and a ResNet-50 with random weights, so that the `paper` recipes run without a network.

python benchmarks/random_backbones.py OUTPUT
"""

import sys
from pathlib import Path

from transformers import AutoModel, DistilBertConfig, DistilBertTokenizer, ResNetConfig

if __name__ == "__main__":
    output_directory, config = Path(sys.argv[1]), DistilBertConfig()
    AutoModel.from_config(ResNetConfig()).save_pretrained(output_directory / "resnet")
    AutoModel.from_config(config).save_pretrained(output_directory / "distilbert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "mugen", "walks", "jumps", "left", "right"]
    words += [f"word{index}" for index in range(config.vocab_size - len(words))]
    DistilBertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(
        output_directory / "distilbert"
    )
