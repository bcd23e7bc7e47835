"""Time SupConLoss with its backward pass against pytorch-metric-learning's.

pip install pytorch-metric-learning && python benchmarks/supcon.py
"""

import torch
from pytorch_metric_learning.losses import SupConLoss as RivalLoss
from torch.utils.benchmark import Timer

from handzoo.nn import SupConLoss

TEMPERATURE, WIDTH, ROUNDS = 0.05, 128, 3


def milliseconds(loss, features, labels):
    timer = Timer(
        "torch.autograd.grad(loss(features, labels), features)",
        globals={"loss": loss, "features": features, "labels": labels},
        num_threads=torch.get_num_threads(),
    )
    return 1000 * min(timer.blocked_autorange(min_run_time=0.4).times)


def main():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    rival, ours = RivalLoss(TEMPERATURE), SupConLoss(TEMPERATURE)
    print(f"{device}, {torch.get_num_threads()} threads, float32, {WIDTH} features\n")
    print("| Batch | Classes | pytorch-metric-learning, ms | handzoo, ms | Ratio |")
    print("|---|---|---|---|---|")
    for batch in (256, 2048):
        for classes in (2, 100):
            features = torch.randn(batch, WIDTH, device=device, requires_grad=True)
            labels = torch.randint(classes, (batch,), device=device)
            torch.testing.assert_close(ours(features, labels), rival(features, labels))
            rounds = [
                [milliseconds(loss, features, labels) for loss in (rival, ours)]
                for _ in range(ROUNDS)
            ]
            slow, fast = map(min, zip(*rounds, strict=True))
            print(f"| {batch} | {classes} | {slow:.2f} | {fast:.2f} | {slow / fast:.1f}x |")


if __name__ == "__main__":
    main()
