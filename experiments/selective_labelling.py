"""How many labels does a regressor need if it asks only on λ, and does λ flag a class that it has never seen?

The data are scikit-learn's copy of the UCI optical digits, by E. Alpaydin and C. Kaynak. The target is +1 for
even digits and −1 for odd ones. Nothing shows that it has a small norm, so λ is a heuristic here, with no audit.
"""

from common import header, options, row

import numpy as np
from sklearn.datasets import load_digits
from sklearn.gaussian_process.kernels import RBF

from rekwire.regressors import Kernel


def main():
    args = options(__doc__)
    images, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))[: 200 if args.quick else None]
    familiar, novel = order[digits[order] != 9], order[digits[order] == 9]
    stream, held_out = np.split(familiar, [len(familiar) * 3 // 4])
    signs = np.where(digits % 2, -1.0, 1.0)
    header("ε", "Labels asked", "λ on held-out digits", "Wrong signs among answers", "λ on unseen nines")
    for epsilon in (0.4, 0.5, 0.6):
        regressor, asked = Kernel(RBF(30.0), epsilon, noise=0.0, norm_bound=1.0, audit=False), 0
        for index in stream:
            if regressor.predict(images[index]) is None:
                regressor.update(images[index], signs[index])
                asked += 1
        answers, strangers = regressor.predict_batch(images[held_out]), regressor.predict_batch(images[novel])
        wrong = f"{(answers * signs[held_out] < 0).sum()} of {np.isfinite(answers).sum()}"
        row(
            epsilon,
            f"{asked} of {len(stream)}",
            f"{np.isnan(answers).mean():.0%}",
            wrong,
            f"{np.isnan(strangers).mean():.0%}",
        )


if __name__ == "__main__":
    main()
