import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))
optimizer = torch.optim.AdamW(model.parameters())
history = []
for step in range(5):
    loss = model(torch.randn(1024, 64)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(model(torch.randn(1024, 64)).square().mean())
