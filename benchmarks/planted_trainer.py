"""A small CNN on augmented images, in which flaws can be planted. Without `--flaws` it has none."""

import argparse
import ctypes
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--flaws", nargs="*", default=[], choices=["workers", "anomaly", "optimizer"])
parser.add_argument("--bf16", action="store_true", help="if the CPU has it: the last gain there is")
parser.add_argument("--steps", type=int, default=1000)
options = parser.parse_args()


class Images(Dataset):
    def __init__(self):
        self.classes = torch.randn(10, 3, 16, 16)

    def __len__(self):
        return 32 * options.steps

    def __getitem__(self, index):
        time.sleep(0.0003)  # A slow disk.
        return self.classes[index % 10] + 6 * torch.randn(3, 16, 16), index % 10


torch.set_num_threads(1)
torch.autograd.set_detect_anomaly("anomaly" in options.flaws)
for setting in [(-4, 0), (-1, -1)]:
    ctypes.CDLL(None).mallopt(*setting)
layers = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()]
model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4096, 512), nn.ReLU(), nn.Linear(512, 10))
model = model.to(memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused="optimizer" not in options.flaws)
is_bf16 = options.bf16 and torch.cpu._is_avx512_bf16_supported()
workers = 0 if "workers" in options.flaws else 4
for images, labels in DataLoader(Images(), batch_size=32, shuffle=True, num_workers=workers):
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=is_bf16):
        loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
