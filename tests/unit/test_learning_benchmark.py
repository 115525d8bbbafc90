"""How the race against eole reads its curves, ends its tries and resumes."""

import math
from dataclasses import replace

from benchmarks.learning import MULTI30K, best_of, result_of, resumed
from benchmarks.peers.eole_learning import Point


def curve(*points):
    yield from map(Point._make, points)


def test_the_time_is_interpolated_only_between_two_measured_points():
    assert result_of(curve((10, 20), (30, 30)), 25, math.inf) == (True, 20, 25)
    assert result_of(curve((10, 50)), 25, math.inf) == (True, 10, 25)
    assert result_of(curve((10, 20), (30, 22), (50, 40)), 25, limit=20) == (False, 30, 22)


def test_a_try_that_starts_behind_can_win_unless_only_the_best_goes_on():
    def results(best_goes_on):
        curves = {"late": curve((10, 5), (20, 25)), "early": curve((10, 15), (40, 25))}
        return best_of(curves, replace(MULTI30K, bleu=25, best_goes_on=best_goes_on), math.inf)

    assert results(False) == {"early": (True, 40, 25), "late": (True, 20, 25)}
    assert results(True) == {"early": (True, 40, 25), "late": (False, 10, 5)}


def test_a_saved_curve_is_run_again_only_for_points_that_it_lacks(tmp_path):
    file, points, starts = tmp_path / "curve.json", [(1, 5), (2, 9)], []

    def start():
        starts.append(len(starts))
        return curve(*points)

    assert [next(resumed(file, start)) for _ in range(2)] == [points[0]] * 2
    assert len(starts) == 1
    assert [list(resumed(file, start)) for _ in range(2)] == [points] * 2
    assert len(starts) == 2
