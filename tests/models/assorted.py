"""Exports a network with seeded random weights: `python assorted.py FOLDER/NAME.onnx SIZE...`.
The sizes are those of one input. zoo.py calls this.

These cover the kinds of layer that the real models lack, so that speed is shown to be general.
"""

import sys
from pathlib import Path

import torch
from torch import nn


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + super().forward(x))


def separable(inputs: int, outputs: int, taps: int, stride: int = 1, fan: int = 1) -> nn.Module:
    """`fan` is the number of filters for each input channel."""
    return nn.Sequential(
        nn.Conv1d(inputs, inputs * fan, taps, stride, taps // 2, groups=inputs, bias=False),
        nn.Conv1d(inputs * fan, outputs, 1, bias=False),
        nn.BatchNorm1d(outputs),
    )


def separable_speech(channels: int) -> nn.Module:
    """Long depthwise filters along time, as in speech recognisers."""
    blocks = [
        Residual(separable(256, 256, taps), nn.ReLU(), separable(256, 256, taps))
        for taps in (31, 39, 51)
    ]
    first = separable(channels, 256, 33, stride=2, fan=2)
    return nn.Sequential(first, nn.ReLU(), *blocks, nn.Conv1d(256, 29, 1))


def dilated_audio(channels: int) -> nn.Module:
    """Strided convs, then dilated ones, as in audio codecs."""
    layers: list[nn.Module] = [nn.Conv1d(channels, 24, 7, padding=3)]
    for width, stride in ((24, 2), (48, 4), (96, 5)):
        for dilation in (1, 3, 9):
            conv = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
            layers.append(Residual(conv, nn.LeakyReLU(0.2), nn.Conv1d(width, width, 1)))
        layers.append(nn.Conv1d(width, 2 * width, 2 * stride, stride, stride // 2))
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """Pools, transposed convs and concatenations, from one level down."""

    def __init__(self, inputs: int, width: int, levels: int) -> None:
        super().__init__()
        self.down = self.convs(inputs, width)
        self.levels = levels
        if levels > 1:
            self.below = nn.Sequential(
                nn.MaxPool2d(2),
                UNet(width, 2 * width, levels - 1),
                nn.ConvTranspose2d(2 * width, width, 2, 2),
            )
            self.up = self.convs(2 * width, width)

    @staticmethod
    def convs(inputs: int, width: int) -> nn.Module:
        first, second = (nn.Conv2d(count, width, 3, padding=1) for count in (inputs, width))
        return nn.Sequential(first, nn.BatchNorm2d(width), nn.ReLU(), second, nn.ReLU())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.down(x)
        return self.up(torch.cat([x, self.below(x)], 1)) if self.levels > 1 else x


def make_network(name: str, channels: int) -> nn.Module:
    import timm

    if name == "separable_speech":
        return separable_speech(channels)
    if name == "dilated_audio":
        return dilated_audio(channels)
    if name == "unet":
        return nn.Sequential(UNet(channels, 16, 4), nn.Conv2d(16, 2, 1))
    return timm.create_model(name, in_chans=channels)


def settle_norms(network: nn.Module, shape: list[int]) -> None:
    """Gives each batch norm the statistics that it meets, so that no value dies out or blows up."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = 1
            nn.init.uniform_(module.weight, 0.5, 1)
            nn.init.uniform_(module.bias, 0, 0.5)
    with torch.no_grad():
        network.train()(torch.randn(2, *shape))
    network.eval()


def export(target: Path, shape: list[int]) -> None:
    torch.manual_seed(0)
    network = make_network(target.stem, shape[0])
    settle_norms(network, shape)
    example = (torch.zeros(1, *shape),)
    torch.onnx.export(network, example, target, input_names=["x"], opset_version=17, dynamo=False)


if __name__ == "__main__":
    export(Path(sys.argv[1]), [int(size) for size in sys.argv[2:]])
