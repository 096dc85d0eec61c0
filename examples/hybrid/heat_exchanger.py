"""A network from a counterflow exchanger's hot flow to its two outlet temperatures, with and without a projection."""

import pandas as pd
import torch

import adm1opt as ao

HOT = 90.0  # The hot inlet, in °C.
COLD = 20.0  # The cold inlet, in °C. Its flow is 1 kg/s.
UA = 1.2  # The heat transfer over water's heat capacity, in kg/s.
# What the hot stream loses, the cold one gains: flow × T_hot + T_cold = flow × HOT + COLD.
balance = ao.Projection(A=lambda flow: torch.stack([flow, torch.ones_like(flow)], -1), b=lambda flow: HOT * flow + COLD)


def true_outlets(flow):
    decay = torch.exp(-UA * (1 / flow - 1))
    heat = (HOT - COLD) * flow * (1 - decay) / (1 - flow * decay)
    return torch.hstack([HOT - heat / flow, COLD + heat])


def train(flow, read, layer):
    """Return a function from the flow to the outlets: a trained network, followed by `layer`."""
    net = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)).double()

    def outlets(flow):
        return layer(55 + 20 * net(flow - 1), flow)

    optimiser = torch.optim.Adam(net.parameters(), 0.03, weight_decay=1e-2)
    for step in range(800):
        optimiser.param_groups[0]["lr"] = 0.03 * (1 - step / 800)
        optimiser.zero_grad()
        ((outlets(flow) - read) ** 2).mean().backward()
        optimiser.step()
    return outlets


def main(seed=0):
    torch.manual_seed(seed)
    flow = 0.2 + 1.8 * torch.rand(20, 1, dtype=torch.float64)
    new = 0.2 + 1.8 * torch.rand(500, 1, dtype=torch.float64)
    read = true_outlets(flow) + torch.randn(20, 2)
    figures = {}
    for name, layer in (("plain", lambda y, flow: y), ("projected", balance)):
        torch.manual_seed(seed)
        predicted = train(flow, read, layer)(new).detach()
        lost = 4.18 * (new[:, 0] * (HOT - predicted[:, 0]) - (predicted[:, 1] - COLD))  # kW
        figures |= {f"{name}_rmse": ((predicted - true_outlets(new)) ** 2).mean().item() ** 0.5}
        figures |= {f"{name}_violation": lost.abs().max().item()}
    return figures


if __name__ == "__main__":
    print(pd.Series(main()).to_string())
