"""A trainer sends its weights to several workers after each step, as in reinforcement learning.

    python weight_sync.py --workers 3

It exits 1 unless every worker's model then gives the trainer's output. Needs torch.
"""

import argparse
import multiprocessing
import sys

import torch
from torch import nn

import railyard
import railyard.weights

WIDTH = 512
WAIT_SECONDS = 120


def make_model() -> nn.Module:
    """Each process starts from its own random weights."""
    torch.seed()
    model = nn.Sequential(
        nn.Linear(WIDTH, 4 * WIDTH), nn.BatchNorm1d(4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
    )
    return model.to("cuda" if torch.cuda.is_available() else "cpu")


@torch.no_grad()
def answer(model: nn.Module) -> torch.Tensor:
    """The model's output for a fixed input."""
    probe = torch.linspace(-1, 1, WIDTH, device=next(model.parameters()).device)
    output: torch.Tensor = model.eval()(probe[None])
    return output


def work(options: argparse.Namespace, ticket: str) -> None:
    model = make_model()
    with railyard.Engine(listen=options.listen) as engine:
        trainer = engine.connect(ticket)
        for _ in range(options.steps):
            railyard.weights.receive(model.state_dict(), trainer, timeout=WAIT_SECONDS)
            trainer.send(answer(model)).wait()


def train(options: argparse.Namespace, engine: railyard.Engine) -> None:
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    workers = [engine.accept(timeout=WAIT_SECONDS) for _ in range(options.workers)]
    for step in range(options.steps):
        batch = torch.randn(64, WIDTH, device=next(model.parameters()).device)
        optimizer.zero_grad()
        nn.functional.mse_loss(model.train()(batch), batch).backward()  # type: ignore[no-untyped-call]
        optimizer.step()

        railyard.weights.send(model.state_dict(), workers, timeout=WAIT_SECONDS)

        expected = answer(model)
        for worker in workers:
            theirs = torch.empty_like(expected)
            worker.recv(theirs).wait(WAIT_SECONDS)
            if not torch.allclose(theirs, expected, atol=1e-5):
                sys.exit(f"step {step}: {worker.name} answers differently from the trainer")
        print(f"step {step}: {len(workers)} workers answer as the trainer does")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--listen", help="a host (default: every address)")
    options = parser.parse_args()

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    with railyard.Engine(name="trainer", listen=options.listen) as engine:
        arguments = (options, engine.address)
        children = [context.Process(target=work, args=arguments, daemon=True) for _ in range(options.workers)]
        for child in children:
            child.start()
        train(options, engine)
        for child in children:
            child.join()
    sys.exit(any(child.exitcode for child in children))


if __name__ == "__main__":
    main()
