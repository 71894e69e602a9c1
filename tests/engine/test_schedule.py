import numpy as np
import pytest

from simstudy.api.preparing import prepare
from simstudy.engine.execute import missing, schedule
from simstudy.engine.execute.costs import Costs
from tests.engine.toys import BLOCKS


def design(*overrides):
    return prepare(BLOCKS, overrides, {})[0]


def replicates(spans):
    return sorted((p.cell.n_obs, r) for p in spans for r in range(p.start, p.stop))


@pytest.mark.parametrize("count", [1, 2, 7, 40])
def test_shares_cover_the_design_and_cost_alike(count):
    uneven = design("grid.N=1,3,10,30,300", "replicates=20000")
    shares = schedule.shares(uneven, missing.whole(uneven), count)
    assert replicates(span for share in shares for span in share) == replicates(missing.whole(uneven))
    loads = [sum(map(Costs(uneven.study).estimate, share)) for share in shares]
    assert max(loads) < 1.07 * np.mean(loads)


def test_shares_do_not_depend_on_the_order_of_the_grid():
    forward, backward = design("grid.N=1,2,3"), design("grid.N=3,2,1")
    assert schedule.shares(forward, missing.whole(forward), 3) == schedule.shares(
        backward, missing.whole(backward), 3
    )


@pytest.mark.parametrize("error", [0.1, 1, 10, 100])
def test_tasks_and_the_time_left_follow_the_clock(error):
    """The study's `cost` is off by a factor, and the first task spends 30 s compiling."""
    toy = design("grid.N=100,200,400", "replicates=200000")
    costs, spans, lengths, forecasts, done = Costs(toy.study), missing.whole(toy), [], [], []
    costs.expect(spans)
    for task, _ in schedule.tasks(spans, costs, lambda: 1):
        seconds = [error * costs.estimate(span) for span in task]
        for span, taken in zip(task, seconds, strict=True):
            costs.observe(span, span.stop - span.start, taken + 30 * (not lengths))
        costs.update_pace()
        lengths.append(sum(seconds))
        forecasts.append(costs.left)
        done += task
    assert replicates(done) == replicates(spans)
    assert max(lengths[2:]) < max(1.1 * schedule.LONGEST_SECONDS, 2 * error * 400e-6 * 32)
    assert len(lengths) < 60 + 4 * sum(lengths)
    assert forecasts[2] == pytest.approx(sum(lengths[3:]), rel=0.01)


def test_the_share_done_never_falls_whatever_the_timings():
    rng, toy = np.random.default_rng(4), design("grid.N=100,200,400", "replicates=20000")
    costs, spans, shares = Costs(toy.study), missing.whole(toy), [0.0]
    costs.expect(spans)
    for task, _ in schedule.tasks(spans, costs, lambda: 2):
        for span in task:
            costs.observe(span, span.stop - span.start, costs.estimate(span) * rng.lognormal(0, 2))
        costs.update_pace()
        shares.append(costs.share_done)
    assert np.all(np.diff(shares) > 0)
    assert shares[-1] == pytest.approx(1)


def test_the_time_left_follows_the_clock_at_once_among_many_cells():
    """Each cell takes a hundred times its estimate, as a small one does for its set-up."""
    toy = design("grid.N=range(1,301)", "replicates=20")
    costs, spans = Costs(toy.study), missing.whole(toy)
    costs.expect(spans)
    for span in spans[:100]:
        costs.observe(span, 20, 100 * costs.estimate(span))
    costs.update_pace()
    assert costs.left == pytest.approx(100 * sum(map(costs.estimate, spans[100:])), rel=0.001)
