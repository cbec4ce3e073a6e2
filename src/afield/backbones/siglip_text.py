"""SigLIP's text encoder after the token embedding.

The embedding table is 0.8 GB, so it stays out of the compiled network and its rows are read from the weights file.
"""

from pathlib import Path

from torch import Tensor, nn

from afield.backbones.adapters.transformers_models import load_transformers_model


class SiglipTextTower(nn.Module):
    """Maps token embeddings (B, N, D) to text features (B, D)."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        model = load_transformers_model(directory)[0].text_model
        self.position_embedding = model.embeddings.position_embedding
        self.encoder, self.norm, self.head = model.encoder, model.final_layer_norm, model.head

    def forward(self, token_embeddings: Tensor) -> Tensor:
        hidden = self.encoder(inputs_embeds=token_embeddings + self.position_embedding.weight).last_hidden_state
        return self.head(self.norm(hidden[:, -1]))
