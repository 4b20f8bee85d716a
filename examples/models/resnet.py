#!/usr/bin/env python3
"""Prints how often ResNet-18 keeps its f32 answer, with its convolutions in each format."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision import transforms

from exporting import Exported, export

NAME = "hf_hub:timm/resnet18.a1_in1k"
CROPS = 64


def load(paths: Sequence[Path] = ()) -> Exported:
    model = timm.create_model(NAME, pretrained=True)
    config = timm.data.resolve_model_data_config(model)
    photos = [Image.open(path).convert("RGB") for path in paths or load_sample_images().filenames]
    crop = transforms.Compose(
        [
            transforms.RandomResizedCrop(config["input_size"][1:]),
            transforms.ToTensor(),
            transforms.Normalize(config["mean"], config["std"]),
        ]
    )
    torch.manual_seed(0)
    return export(model, torch.stack([crop(photos[i % len(photos)]) for i in range(CROPS)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", type=Path, help="by default scikit-learn's two")
    model = load(parser.parse_args().photos)
    answers = {format: scores.argmax(-1) for format, scores in model.by_format()}
    print("| Format | Top-1 agreement with f32 |\n|---|---|")
    for format, answer in answers.items():
        print(f"| `{format}` | {(answer == answers['f32']).mean():.0%} |")


if __name__ == "__main__":
    main()
