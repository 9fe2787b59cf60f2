import torch
from torch import nn
model = nn.Sequential(*(nn.Linear(8192, 8192) for _ in range(68))).cuda()
optimizer = torch.optim.AdamW(model.parameters())
while True:
    model(torch.randn(8, 8192, device="cuda")).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
