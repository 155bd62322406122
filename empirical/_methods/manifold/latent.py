"""The range of a decoder, with tangent spaces from its Jacobian."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from empirical._engine.arrays import unit_rows
from empirical._engine.devices import for_eval_gradients, full_precision, move
from empirical._engine.differences import differences
from empirical._engine.keys import children, normals, point_keys
from empirical._errors import InputError, brief
from empirical._inputs.model.calling import find_forward
from empirical._inputs.model.copies import private_copy, weight_dtype
from empirical._inputs.model.forward import Forward, ModelError
from empirical._methods.manifold.geometry import Frame, Geometry

# Against the largest singular value: below these a direction is rounding noise, in single and in
# double precision, and below the last a move along it would throw the code too far.
_NOISE, _DOUBLE_NOISE, _DAMPING = 1e-5, 1e-9, 1e-3
_PROJECTION_STEPS = 12


class _Flattened:
    """Half of an autoencoder, with each output as one row."""

    def __init__(self, function: Any, device: torch.device) -> None:
        owner = function.__self__ if inspect.ismethod(function) else function
        self.function, self.dtype, self.module = function, None, nn.Module()
        if isinstance(owner, nn.Module):
            self.module = copy = private_copy(owner, device)
            self.function = copy if owner is function else getattr(copy, function.__name__)
            self.dtype = weight_dtype(copy)

    def __call__(self, batch: Any) -> Any:
        result = self.function(batch)
        # A variational encoder returns its mean first.
        result = result[0] if isinstance(result, tuple | list) else result
        self.shape = tuple(result.shape[1:])
        return result.reshape(len(result), -1)

    def fitted(self, role: str, shape: tuple[int, ...], sample: Tensor) -> Forward:
        try:
            given = Forward(self, shape, shape, self.dtype or torch.float64)
            forward = find_forward(given, sample)
        except InputError as error:
            raise InputError(
                f"The {role} fails on a batch of shape {(len(sample), *shape)}: "
                f"{brief(error.__cause__ or error)}. It must return one array, a row an input."
            ) from error
        first, again = (torch.as_tensor(forward(sample)) for _ in range(2))
        if not first.isfinite().all() or (first - again).abs().max() > 1e-4 * first.abs().max():
            raise InputError(
                f"The {role} is random, or returns NaN. Make it a fixed function: for a "
                "variational encoder, return the mean."
            )
        return forward


class LatentGeometry(Geometry):
    tolerance = 1e-3
    frame_cost = 5

    def __init__(
        self, encoder: Any, decoder: Any, sample: np.ndarray, device: torch.device
    ) -> None:
        self.device, self.dim = device, sample[0].size
        points = self.flat(sample[np.arange(7) % len(sample)])
        encoder, decoder = _Flattened(encoder, device), _Flattened(decoder, device)
        self._modules = nn.ModuleList([encoder.module, decoder.module])
        self._encoder = encoder.fitted("encoder", sample.shape[1:], points)
        codes = self.encode(points)
        self._decoder = decoder.fitted("decoder", encoder.shape or (1,), codes)
        self.intrinsic_dim = codes.shape[1]
        self.name = f"an autoencoder's range, with codes of length {self.intrinsic_dim}"
        if math.prod(decoder.shape) != self.dim:
            raise InputError(
                f"The decoder returns shape {decoder.shape} for points of shape "
                f"{sample.shape[1:]}. Give the autoencoder that was trained on these data."
            )
        if self.intrinsic_dim >= self.dim:
            raise InputError(
                f"The codes have {self.intrinsic_dim} coordinates and the points {self.dim}, so "
                "no direction need be normal. Use an autoencoder with a narrower code."
            )
        self._is_double = self._resolves_double(codes)
        self._differentiable = True
        try:
            self._differentiable = bool(self._jacobian(codes).any())
        except (RuntimeError, ModelError):  # It leaves torch, or has no second derivative.
            self._differentiable = False

    def move_to(self, device: torch.device) -> None:
        super().move_to(device)
        move(self._modules, self.device)

    @full_precision
    def encode(self, points: Tensor) -> Tensor:
        return torch.as_tensor(self._encoder(points)).to(points)

    @full_precision
    def decode(self, codes: Tensor) -> Tensor:
        points = torch.as_tensor(self._decoder(codes)).to(codes)
        if axes := self._encoder.channel_move:
            points = points.reshape(-1, *self._encoder.model_shape).movedim(*axes[::-1]).flatten(1)
        return points

    def between(self, start: Tensor, end: Tensor, share: Tensor) -> Tensor:
        return torch.lerp(start, end, share)

    @full_precision
    def project(self, points: Tensor, near: Tensor) -> Tensor:
        """Damped Gauss–Newton steps. They find a nearest point locally, not globally."""
        codes, misses = near.clone(), points - self.decode(near)
        rows = torch.arange(len(codes), device=self.device)
        trust = torch.ones_like(codes[:, :1])
        for _ in range(_PROJECTION_STEPS):
            frame, lengths = self.frame(codes[rows]), misses[rows].norm(dim=1)
            along = frame.coordinates(misses[rows])
            trial = codes[rows] + trust[rows] * frame.code_moves(along)
            missed = points[rows] - self.decode(trial)
            nearer = missed.norm(dim=1) < lengths
            codes[rows[nearer]], misses[rows[nearer]] = trial[nearer], missed[nearer]
            trust[rows] = torch.where(nearer[:, None], 1.5 * trust[rows], trust[rows] / 3)
            trust.clamp_(max=1)
            rows = rows[along.norm(dim=1) > 0.1 * self.tolerance * lengths]
            if len(rows) == 0:
                break
        return codes

    @full_precision
    def frame(self, codes: Tensor) -> Frame:
        jacobian = self._jacobian(codes)
        # The small Gram matrix, in float64, is several times cheaper than a QR or an SVD.
        squares, axes = torch.linalg.eigh(jacobian @ jacobian.mT)
        largest = squares[:, -1:]
        kept, sizes = squares > _NOISE**2 * largest, squares.clamp(min=0).sqrt()
        rows = (torch.where(kept, 1 / sizes, 0)[..., None] * axes.mT) @ jacobian
        # Features in unlike units give directions that are too weak for the Gram matrix.
        if self._is_double and not kept.all():
            axes, sizes, rows = torch.linalg.svd(jacobian, full_matrices=False)
            axes, sizes, rows = axes.flip(2), sizes.flip(1), rows.flip(1)
            squares, kept = sizes**2, sizes > _DOUBLE_NOISE * sizes[:, -1:]
            rows = rows * kept[..., None]
        damped = torch.where(kept, sizes / (squares + _DAMPING**2 * largest), 0)
        basis = rows.to(self._decoder.dtype)
        stretch = squares.mean(dim=1, keepdim=True).sqrt()
        return Frame(basis, lift=damped[..., None] * axes.mT, stretch=stretch)

    @full_precision
    def pull_back(self, codes: Tensor, force: Callable[[Tensor], Tensor]) -> Tensor:
        """Jᵀf, for a force f that depends on the decoded points."""
        if not self._differentiable:
            pulled = (self._jacobian(codes) @ force(self.decode(codes))[..., None])[..., 0]
        else:
            with torch.enable_grad(), for_eval_gradients(self._modules):
                codes = codes.detach().requires_grad_()
                points = self.decode(codes)
            (pulled,) = torch.autograd.grad(points, codes, force(points.detach()))
        return pulled.nan_to_num(0, 0, 0)

    def reach(self, codes: Tensor) -> float:
        """By Federer's formula, each pair p, q bounds it by |q − p|²/(2·dist(q − p, Tₚ))."""
        frame, points = self.frame(codes), self.decode(codes)
        size = points.norm(dim=1, keepdim=True).mean().clamp(min=1e-30)
        others = [points.roll(shift, 0) for shift in range(1, min(len(codes), 16))]
        for number, scale in enumerate(np.geomspace(0.003, 1, 16)):
            moves = unit_rows(normals(children(point_keys(0, [number]), len(codes))[1], codes))
            others.append(self.decode(codes + frame.code_moves(scale * size * moves)))
        least = math.inf
        for chords in (other - points for other in others):
            lengths, heights = chords.norm(dim=1), frame.normal_part(chords).norm(dim=1)
            bounds = lengths**2 / (2 * heights)
            above_noise = heights > self.tolerance * (lengths + 0.1 * size)
            least = min(least, float(bounds.where(above_noise, math.inf).min()))
        return least

    def _resolves_double(self, codes: Tensor) -> bool:
        """Whether the decoder responds to a move that single precision would lose."""
        sizes = (1 + codes.abs()) * normals(children(point_keys(0, [0]), len(codes))[1], codes)
        start, fine, coarse = (self.decode(codes + (0.1 + k) * sizes) for k in (0, 1e-11, 1e-3))
        # A coordinate with a large offset loses the fine move in float64 too.
        shown = 1e-8 * (coarse - start).abs() > torch.finfo(start.dtype).eps * start.abs()
        return bool(2 * (fine != start)[shown].sum() > shown.sum())

    def _jacobian(self, codes: Tensor) -> Tensor:
        """Of shape (points, code, dim)."""
        if not self._differentiable:
            step = torch.finfo(self._decoder.dtype).eps ** (1 / 3) * (1 + codes.abs().amax(1, True))
            return differences(lambda _rows, moved: self.decode(moved), codes, step, len(codes))
        # Jᵀu is linear in u, so its gradient gives Jv. Forward mode would need more of a decoder.
        with torch.enable_grad(), for_eval_gradients(self._modules):
            codes = codes.detach().requires_grad_()
            points = self.decode(codes)
            dummy = torch.zeros_like(points, requires_grad=True)
            (pulled,) = torch.autograd.grad(points, codes, dummy, create_graph=True)
            rows = [
                torch.autograd.grad(pulled, dummy, axis.expand_as(codes), retain_graph=True)[0]
                for axis in torch.eye(self.intrinsic_dim).to(codes)
            ]
        return torch.stack(rows, dim=1)
