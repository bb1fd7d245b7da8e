"""Convolution and pooling, against eager torch."""

import pytest
import torch
import torch.nn.functional as F

import symshape as ss
from tests.shapes.oracle import check_rule

# The size, the kernel, the stride, the padding and the dilation.
AXIS = (range(1, 7), range(1, 4), range(0, 4), range(0, 3), range(1, 3))


def test_convolution():
    check_rule(
        lambda n, k, s, p, d: ss.shapes.convolution((2, 3, n), (4, 3, k), s, p, d),
        lambda n, k, s, p, d: (
            F.conv1d(torch.zeros(2, 3, n), torch.zeros(4, 3, k), None, s, p, d).shape
        ),
        *AXIS,
        examples=6,
    )


@pytest.mark.parametrize("extra", [0, 1])
def test_transposed_convolution(extra):
    def eager(n, k, s, p, d):
        x, weight = torch.zeros(3, n).double(), torch.zeros(3, 4, k).double()
        return F.conv_transpose1d(x, weight, None, s, p, extra, 1, d).shape

    def rule(n, k, s, p, d):
        return ss.shapes.convolution(
            (3, n), (3, 4, k), s, p, d, transposed=True, output_padding=extra
        )

    check_rule(rule, eager, AXIS[0], AXIS[1], range(1, 4), *AXIS[3:], examples=6)


@pytest.mark.parametrize("transposed", [False, True])
def test_groups_and_settings_for_each_axis(transposed):
    convolve = F.conv_transpose2d if transposed else F.conv2d
    settings = {"stride": (2, 1), "padding": (0, 1)}
    check_rule(
        lambda c, i, j, g: ss.shapes.convolution(
            (1, c, 9, 8), (i, j, 3, 2), groups=g, transposed=transposed, **settings
        ),
        lambda c, i, j, g: (
            convolve(torch.zeros(1, c, 9, 8), torch.zeros(i, j, 3, 2), groups=g, **settings).shape
        ),
        *[range(1, 5)] * 4,
        examples=6,
    )


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("padding", [0, 1])
def test_pooling(padding, ceil_mode):
    check_rule(
        lambda n, k, s, d: ss.shapes.pooling((2, n, 9), (k, 2), (s, 2), padding, d, ceil_mode),
        lambda n, k, s, d: (
            F.max_pool2d(torch.zeros(2, n, 9), (k, 2), (s, 2), padding, d, ceil_mode).shape
        ),
        *(range(1, 9), range(2, 5), range(0, 5), range(1, 3)),
        examples=4,
    )


def test_a_chain_of_windows_stays_one_division():
    env = ss.ShapeEnv()
    shape = (3, env.symbol("h", 224, min=1))
    for _ in range(5):
        shape = ss.shapes.convolution(shape, (3, 3, 3), stride=2, padding=1)
    assert str(shape) == "(3, (h + 31) // 32)"
    assert not env.guards
