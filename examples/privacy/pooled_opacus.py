"""The baseline of docs/privacy.md: Opacus alone on the pooled rows of Fashion-MNIST.

    python examples/privacy/pooled_opacus.py FOLDER

It needs torchvision, and FOLDER holds or gets FashionMNIST/. The model, rate, clip and steps are
those of the run with ten sites. The noise is Opacus's own, by its default accountant.
"""

import sys

import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.datasets import FashionMNIST


def rows(train: bool) -> TensorDataset:
    data = FashionMNIST(sys.argv[1], train, download=True)
    return TensorDataset(data.data.flatten(1) / 255, data.targets)


def accuracy(train: TensorDataset, test: TensorDataset, seed: int) -> float:
    torch.manual_seed(seed)
    model = nn.Linear(784, 10)
    model, optimizer, loss, _ = PrivacyEngine().make_private_with_epsilon(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=4),
        criterion=nn.CrossEntropyLoss(),
        data_loader=DataLoader(train, batch_size=1200),
        target_epsilon=8,
        target_delta=1e-5,
        epochs=8,
        max_grad_norm=1,
        grad_sample_mode="ghost",
    )
    for _ in range(400):
        images, labels = train[torch.rand(len(train)) < 0.02]  # As its loader does, but faster.
        optimizer.zero_grad()
        loss(model(images), labels).backward()
        optimizer.step()
    images, labels = test.tensors
    return (model(images).argmax(1) == labels).float().mean().item()


if __name__ == "__main__":
    train, test = rows(True), rows(False)
    for seed in range(3):
        print(f"seed {seed}: {accuracy(train, test, seed):.2%}", flush=True)
