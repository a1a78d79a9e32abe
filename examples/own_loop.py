"""Use the batched views and the RQMin loss in your own training loop."""

import torch
from sklearn.datasets import load_digits
from torch import nn

from neural_harmonics.augment import Views
from neural_harmonics.losses import rqmin

torch.manual_seed(0)
images = torch.tensor(load_digits().images / 16)[:, None]  # (N, 1, 8, 8), in [0, 1]
network = nn.Sequential(nn.Flatten(), nn.Linear(8 * 8, 128), nn.ReLU(), nn.Linear(128, 32))
optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3)
make_views, losses = Views("digits", views=4), []

for _ in range(5):
    for batch in images[torch.randperm(len(images))].split(128):
        loss = rqmin(torch.stack([network(view) for view in make_views(batch)]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

print("The loss fell:", losses[-2] < losses[0] - 0.1)
