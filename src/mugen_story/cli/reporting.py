"""The summary that commands print for a dataset."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mugen_story.hub_datasets.shards.manifest import Manifest


def print_dataset_summary(path: object, manifest: "Manifest") -> None:
    """Print the type, the split sizes and the nonzero counters in the `manifest` of the dataset at `path`."""

    def format_split_sizes(config: str) -> str:
        return ", ".join(f"{row_count:,} {split}" for split, row_count in manifest.get_split_sizes(config).items())

    title = f"{path}: {manifest.kind}"
    if manifest.art != "none":
        title += f" with the {manifest.art} art"
    if manifest.kind == "stories":
        print(f"{title}.")
        for config in manifest.configs:
            print(f"  {config.replace('-', ' ')}: {format_split_sizes(config)}")
    else:
        print(f"{title}; {format_split_sizes('default')}.")
    if "downsampled" in manifest.configs:
        print(f"  down-sampled training set: {manifest.get_split_sizes('downsampled').get('train', 0):,}")
    for description, count in manifest.counts.items():
        if count:
            print(f"  {description}: {count:,}")
