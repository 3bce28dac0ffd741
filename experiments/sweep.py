"""Which β and ridge suit LSVI-UCB on RiverSwim? Optuna searches, and prunes through ``callback``."""

from common import options

import optuna

import rekwire as rk


def objective(trial, task, steps):
    agent = rk.LsviUcb(
        beta=trial.suggest_float("beta", 0.001, 10, log=True), ridge=trial.suggest_float("ridge", 0.001, 10, log=True)
    )

    def prune(result):
        """It is judged by the area under its evaluation curve, so that learning sooner counts."""
        trial.report(result.evaluations["return"].mean(), len(result.evaluations))
        return trial.should_prune()

    result = rk.run(agent, task, steps=steps, evaluate_every=steps // 10, evaluation_episodes=100, callback=prune)
    if result.steps < steps:
        raise optuna.TrialPruned
    return result.evaluations["return"].mean()


def main():
    args = options(__doc__)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    task, (trials, steps) = rk.Task("RiverSwim"), (8, 800) if args.quick else (40, 10_000)
    sampler, pruner = optuna.samplers.TPESampler(seed=0), optuna.pruners.MedianPruner(n_warmup_steps=3)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.optimize(lambda trial: objective(trial, task, steps), trials)
    pruned = len(study.get_trials(states=[optuna.trial.TrialState.PRUNED]))
    print(f"{pruned} of {trials} trials pruned; the best, {study.best_params}, averaged {study.best_value:.3g}")
    print(f"the optimal return is {task.optimal_value():.3g}")


if __name__ == "__main__":
    main()
