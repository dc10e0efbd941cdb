"""Run the relay's fault simulation for longer than the tests do.

python -m bench.simulate [--first SEED] [--seconds N] [--steps N] [--plain]
"""

import argparse
import time

from tests.relay.storms import ManyBrokers, Storm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--steps", type=int, default=200, help="random actions in each run")
    parser.add_argument("--plain", action="store_true", help="one broker, which all reach")
    args = parser.parse_args()
    storm = Storm if args.plain else ManyBrokers
    seed, failures, frames = args.first, 0, 0
    end = time.monotonic() + args.seconds
    while seed == args.first or time.monotonic() < end:
        try:
            frames += len(storm(seed, args.steps).net.published)
        except AssertionError as error:
            failures += 1
            print(f"seed {seed}: {error}", flush=True)
        seed += 1
    print(f"{seed - args.first} runs, {frames} frames, {failures} failed")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
