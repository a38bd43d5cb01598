"""Count the single-bit corruptions of a store that change a query result without a report.

python -m benchmarks.bit_flips STORE [FLIP_COUNT]
"""

import argparse

from tests.support.bit_flips import count_flip_outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("flip_count", nargs="?", type=int, default=200)
    arguments = parser.parse_args()
    print(dict(count_flip_outcomes(arguments.store, arguments.flip_count)))


if __name__ == "__main__":
    main()
