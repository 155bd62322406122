"""The engine's walk, ray search, descent and differences, against closed forms."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from empirical._engine.descent import Ball, descend
from empirical._engine.differences import differences
from empirical._engine.keys import children, point_keys
from empirical._engine.rays import search_rays
from empirical._engine.walks import walk

KEYS = children(point_keys(0, [0]), 20_000)[1]


def beyond(level):
    return lambda _rows, offsets: (offsets[:, 0] > level).numpy()


def test_walks_against_sparre_andersen():
    """Any symmetric walk stays below 0 for n steps with chance C(2n, n)/4ⁿ. False alarms: 0.2%."""
    like, durations = torch.zeros(3), np.full(6, 0.5)
    stayed = int((walk(beyond(0), KEYS, like, durations).first_hits == 7).sum())
    ends = walk(beyond(np.inf), KEYS, like, durations).ends
    assert stats.binomtest(stayed, len(KEYS), special.comb(12, 6) / 4**6).pvalue > 0.001
    assert stats.binomtest(stayed, len(KEYS), special.comb(10, 5) / 4**5).pvalue < 0.001
    assert stats.kstest(ends.ravel() / 3**0.5, "norm").pvalue > 0.001


def test_a_walk_depends_on_its_key_alone_and_ends_where_it_hit():
    like, durations = torch.zeros(3), np.arange(1.0, 6)
    among_more = walk(beyond(1), KEYS[:99], like, durations).first_hits
    hits, ends = walk(beyond(1), KEYS[40:90], like, durations)
    np.testing.assert_array_equal(hits, among_more[40:90])
    np.testing.assert_array_equal(ends[:, 0] > 1, hits <= 5)


def test_rays_at_any_scale():
    turns = np.array([1e-9, 0.999, 1, 37, 1e6, 1e9])
    found = search_rays(
        lambda rows, at: at >= turns[rows], np.ones(6), rtol=1e-4, stride=1.001, farthest=1e7
    )
    assert ((turns <= found) & (found <= turns * (1 + 1e-4)))[:-1].all()
    assert found[-1] == np.inf


@pytest.mark.parametrize(("norm", "best"), [("l2", [1.2, -1.6]), ("linf", [2.0, -2.0])])
def test_descent_ends_at_the_best_point_of_the_ball(norm, best):
    def look(rows, _offsets, number):
        return torch.tensor([3.0, -4.0]).expand(len(rows), 2), (rows != 1) | (number < 2)

    rows, ends = descend(look, Ball(norm, 2), torch.zeros(3, 2), [0.4] * 4)
    assert list(rows) == [0, 2]
    torch.testing.assert_close(ends, torch.tensor([best] * 2))


def test_differences_of_squares():
    def squares(_rows, moved):
        return moved**2

    points, widths = torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([[0.5], [-0.25]])
    torch.testing.assert_close(differences(squares, points, widths, 3), (2 * points).diag_embed())
    one_sided = differences(squares, points, widths, 3, values=points**2)
    torch.testing.assert_close(one_sided, (2 * points + widths).diag_embed())
    way = torch.tensor([0.6, 0.8])
    along = differences(squares, points, widths, 3, directions=way.expand(2, 1, 2))
    torch.testing.assert_close(along[:, 0], 2 * points * way)
