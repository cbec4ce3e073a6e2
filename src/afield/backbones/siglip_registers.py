"""SigLIP on images smaller than its training size.

SigLIP has no class token. It aggregates the image in a few patches at fixed border positions, which act as registers
and which its pooling mostly attends to. Interpolating the position table destroys them, and most of the accuracy.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

REGISTER_COUNT = 14


def _find_registers(table: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices of the registers in a position table, and the table's additive approximation.

    An ordinary position embedding is close to the sum of a row vector and a column vector. The registers are the
    positions with the largest residual from that sum.
    """
    grid = table.unflatten(0, (math.isqrt(len(table)), -1))
    columns = grid.median(0, keepdim=True).values
    additive = (columns + (grid - columns).median(1, keepdim=True).values).flatten(0, 1)
    return (table - additive).norm(dim=1).topk(min(REGISTER_COUNT, len(table) // REGISTER_COUNT)).indices, additive


def create_register_mask(embeddings: Any) -> Tensor:
    """Return a map (1, 1, rows, columns) that is 1 at the register positions."""
    table = embeddings.position_embedding.weight.detach()
    return torch.zeros(len(table)).index_fill(0, _find_registers(table)[0], 1).view(1, 1, math.isqrt(len(table)), -1)


class RegisterEmbeddings(nn.Module):
    """Replaces SigLIP's embeddings with the register positions as separate tokens, followed by the patches."""

    positions: Tensor
    registers: Tensor

    def __init__(self, embeddings: Any) -> None:
        super().__init__()
        self.patch_embedding = embeddings.patch_embedding
        self.grid_size = embeddings.image_size // embeddings.patch_size
        table = embeddings.position_embedding.weight.detach()
        indices, additive = _find_registers(table)
        self.register_buffer("positions", table.index_copy(0, indices, additive[indices]), persistent=False)
        self.register_buffer("registers", table[indices], persistent=False)

    def forward(self, pixel_values: Tensor, interpolate_pos_encoding: bool = True) -> Tensor:
        patches = self.patch_embedding(pixel_values)
        rows, columns = self._map_to_grid(patches.shape[2]), self._map_to_grid(patches.shape[3])
        positions = F.embedding((rows[:, None] * self.grid_size + columns).flatten(), self.positions)
        tokens = patches.flatten(2).transpose(1, 2) + positions
        return torch.cat([self.registers.expand(patches.shape[0], -1, -1), tokens], 1)

    def _map_to_grid(self, patch_count: int) -> Tensor:
        """Return the table's row or column index at the centre of each patch."""
        return (2 * torch.arange(patch_count, device=self.positions.device) + 1) * self.grid_size // (2 * patch_count)
