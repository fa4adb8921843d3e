"""A small convolutional network. `python net.py` exports it to net.onnx, beside this file."""

from pathlib import Path

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, features):
        return torch.relu(self.norm(self.conv(features)) + features)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 24, 3, stride=2, padding=1)
        self.blocks = nn.Sequential(Block(24), Block(24))
        self.head = nn.Linear(24, 10)

    def forward(self, images):
        return self.head(self.blocks(torch.relu(self.stem(images))).mean((2, 3)))


def build():
    torch.manual_seed(0)
    return Net().eval()


if __name__ == "__main__":
    images = torch.rand(1, 3, 224, 224)
    torch.onnx.export(build(), (images,), Path(__file__).with_name("net.onnx"), dynamo=False)
