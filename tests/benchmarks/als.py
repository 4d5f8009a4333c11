"""The default ALS beside Spark's, on the file of --ratings."""

import resource

from cier.data.reviews import read_reviews
from cier.sentiment.als import fit_als
from cier.sentiment.interactions import Role, StudyProtocol, interactions_of, roles_of
from cier.sentiment.ranking import as_sets, evaluate
from cier.sentiment.recommenders import Trial
from cier.sentiment.spark import spark_session, spark_solver
from tests.benchmarks.timing import timed


def als(options):
    if not options.ratings:
        print("ALS: skipped without --ratings")
        return
    protocol = StudyProtocol()
    table = interactions_of(read_reviews(options.ratings, needs_words=False), protocol, None).table
    dealt = table.with_columns(role=roles_of(table["group"].to_numpy(), protocol, seed=0))
    trial = Trial.of(dealt, seed=0).filled("true-ratings", None)
    ratings = trial.training(Role.TEST)
    print(f"{len(ratings.values):,} training ratings; users and items: {trial.shape}")

    with spark_session("local[*]") as session:
        solvers = {"spark": spark_solver(session), "default": fit_als}
        for solver in solvers.values():  # the JVM's compiler warms up outside the timings
            solver(ratings, trial.shape, 10, 0.1, 2, 0)
        for rank in (50, 150):
            seconds = {}
            for name, solver in solvers.items():
                settings = trial.shape, rank, 0.1, 15, 0
                factors, seconds[name] = timed(solver, ratings, *settings)
                error = trial.rmse(factors, Role.TEST)
                print(f"rank {rank}, {name}: {seconds[name]:.1f} s, held-out RMSE {error:.4f}")
            print(f"rank {rank}: {seconds['spark'] / seconds['default']:.1f}x", flush=True)

    own = as_sets(ratings, trial.shape)
    _, ranking = timed(evaluate, factors, own, own)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"ranking for all users: {ranking:.0f} s; this process's peak: {peak:.1f} GB")
