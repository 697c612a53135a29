"""TopFlow adds two losses to MVP, which aim to make its features ignore the domain and keep their
arrangement over time.

    L = L_MVP + L_DFM + L_GTP

It predicts exactly as MVP does. The authors' code was not available, and the paper gives no weights
for the two terms, so both are 1. The entries of the terms `dfm` and `gtp` give their equations, and
our interpretation of each unclear point.

Known weakness: on PACS, it scores far below MVP with both DINOv2-S and ViT-S/16. DFM at this weight
does the harm, and GTP shows no gain. With DINOv2-S, GTP's network ψ collapses, which switches GTP
off, and our own `preset=gentle` removes most of the harm but does not beat MVP. With ViT-S/16, it
also trails MVP on CIFAR-100. studies/topflow.md has the evidence.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from numpy.polynomial.legendre import leggauss
from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator, model_validator
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from ocl_baselines import FROM_PAPER
from ocl_baselines.mvp import Mvp
from ocl_bench import Context
from ocl_bench.parts import Term, Update, clustering
from ocl_bench.parts.functional import cosines
from ocl_bench.parts.layers import linear, require_block
from ocl_bench.settings import WithPresets, added
from ocl_bench.transfer import upload


class Dfm(Term):
    """Domain-agnostic flow matching (DFM) pulls an image's inner features towards its final,
    class-specific ones.

    This is eq. 5 and Algorithm A.2 of the TopFlow paper, which argues that inner blocks tell
    domains apart and the last block tells classes apart. The adapted inner feature a is drawn to
    its image's frozen late feature v, and away from all frozen inner features u:

        L = −mean_i log [ S(a_i, v_i) / (Σ_{j≠i} S(a_i, v_j) + Σ_j S(a_i, u_j)) ],  S = exp(cos / τ)

    Interpretations: the features are class tokens of the residual stream, and blocks count from 0.
    As in the algorithm, the positive is not in the denominator, so the loss can be negative. The
    paper's subspace has the model's full width, at which its projection and geodesic kernel leave
    cosines unchanged. A smaller `subspace` is spanned by the top right singular vectors of the
    stacked u and v, of which there are at most twice the batch size. With several pairs of
    `layers`, the losses are added.

    Two other interpretations are settings. `final_norm` takes v after the model's final LayerNorm.
    `geodesic` measures the cosines with the geodesic flow kernel of Gong et al. (2012), from the
    `subspace` of the a to that of the u and v, as line 8 of the algorithm suggests.
    """

    needs_trained_encoder = True

    class Config(Term.Config):
        layers: tuple[NonNegativeInt, ...] = (
            6,
            11,
        )  # an inner block and a late one, or several pairs
        temperature: PositiveFloat = 0.1
        subspace: int | None = added(None, ge=1)  # None is the model's width
        geodesic: bool = added(False)
        final_norm: bool = added(False)

        @model_validator(mode="after")
        def _a_flow_needs_subspaces(self) -> Self:
            if self.geodesic and self.subspace is None:
                raise ValueError("geodesic needs a subspace, such as 8")
            return self

        @field_validator("layers", mode="before")
        @classmethod
        def _without_brackets(cls, layers: Any) -> Any:
            """`(5,10),(6,11)` and `[[5,10],[6,11]]` are `5,10,6,11`."""
            if not isinstance(layers, list | tuple):
                return layers
            flat = (
                n for item in layers for n in (item if isinstance(item, list | tuple) else [item])
            )
            return [number.strip("()[] ") if isinstance(number, str) else number for number in flat]

        @field_validator("layers")
        @classmethod
        def _inner_comes_first(cls, layers: tuple[int, ...]) -> tuple[int, ...]:
            if not layers or len(layers) % 2:
                raise ValueError("it needs more values, separated by commas: blocks come in pairs")
            if any(inner >= late for inner, late in zip(layers[::2], layers[1::2], strict=True)):
                raise ValueError("the inner block must come before the late one")
            return layers

    config: Config

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        require_block(context, max(config.layers), "DFM (method.dfm.layers)")

    def forward(self, update: Update) -> Tensor:
        config, frozen, losses = self.config, update.augmented.frozen, []
        for inner, late in zip(config.layers[::2], config.layers[1::2], strict=True):
            a, u, v = update.encoding.by_block[inner], frozen(inner), frozen(late)
            if config.final_norm:
                v = self.context.backbone.transformer.final_norm(v).detach()
            if config.subspace is not None and config.subspace < a.shape[1]:
                basis = principal_basis(torch.cat([u, v]), config.subspace)
                if config.geodesic:
                    start = principal_basis(a.detach(), config.subspace)
                    basis = geodesic_flow(start, basis[: len(start)])
                a, u, v = (each @ basis.T for each in (a, u, v))
            losses.append(flow_matching_loss(a, u, v, config.temperature))
        return torch.stack(losses).sum()


def principal_basis(features: Tensor, size: int) -> Tensor:
    """At most `size` orthonormal rows. NaN would crash the SVD before the loss could report it."""
    basis: Tensor = torch.linalg.svd(features.nan_to_num(0, 0, 0), full_matrices=False).Vh
    return basis[:size]


def geodesic_flow(start: Tensor, end: Tensor) -> Tensor:
    """F such that FᵀF is the kernel ∫ Φ(t)ᵀΦ(t) dt, where Φ turns from one basis to the other.

    Each principal vector turns at a constant speed through its angle θ. Eight Gauss-Legendre nodes
    give the integral to within rounding, and unlike the closed form they need no care at θ = 0.
    """
    left, cosine, right = torch.linalg.svd(start @ end.T)
    half_turns = cosine.clamp_max(1).acos()[:, None] / torch.pi
    nodes, weights = (start.new_tensor(each)[:, None, None] for each in leggauss(8))

    def share(t: Tensor) -> Tensor:
        return t * torch.sinc(t * half_turns) / torch.sinc(half_turns)  # sin(tθ) / sin θ

    t = (nodes + 1) / 2
    bases = share(1 - t) * (left.T @ start) + share(t) * (right @ end)
    return torch.flatten((weights / 2).sqrt() * bases, 0, 1)


def flow_matching_loss(adapted: Tensor, inner: Tensor, late: Tensor, temperature: float) -> Tensor:
    logits = cosines(adapted, torch.cat([late, inner])) / temperature  # positives on the diagonal
    is_positive = torch.eye(*logits.shape, dtype=torch.bool, device=logits.device)
    return (logits.masked_fill(is_positive, -torch.inf).logsumexp(1) - logits.diagonal()).mean()


class Gtp(Term):
    """Global topology preservation (GTP) keeps the relations among a batch's feature clusters like
    those among long-term prototypes.

    This is eqs. 7 and 8 and Algorithm A.3 of the TopFlow paper. A batch's features are clustered,
    and the cluster means b are matched to a bank of slowly moving prototypes g. A learned map ψ
    must relate each pair of means as it relates their matches:

        L = Σ_{i≠j} δ(ψ([b_i; b_j]), ψ([g_π(i); g_π(j)])),  δ the cosine distance

    Interpretations: the decay weighs the old prototype, since eq. 7 as printed would make the bank
    a copy of the batch. The bank moves before the loss is computed, and unmatched prototypes stay.
    ψ is a ReLU network that trains through both of its calls, and nothing stops it from becoming
    constant. Two settings do: `train_psi=false`, and `centered`, which subtracts ψ's mean over the
    pairs. The paper gives no parameters for k-means or DBSCAN. We use 10 clusters, and a radius of
    the batch's median cosine distance to a nearest neighbour. DBSCAN's noise points are left out.
    """

    needs_trained_encoder = True

    class Config(Term.Config):
        decay: float = Field(0.99, ge=0, le=1)
        hidden_dim: int = Field(64, ge=1, le=8192)
        relation_dim: int = Field(10, ge=1, le=8192)
        reduction: Literal["sum", "mean"] = "sum"  # the sum grows as the clusters' number squared
        train_psi: bool = True
        centered: bool = added(False)
        clustering: Literal["finch", "kmeans", "dbscan"] = added("finch")
        kmeans_clusters: int = added(10, ge=2)
        dbscan_radius: float | None = added(None, gt=0, le=2)  # a cosine distance

        def cluster(self, features: Tensor) -> Tensor:
            if self.clustering == "kmeans":
                return clustering.k_means_clusters(features, self.kmeans_clusters)
            if self.clustering == "dbscan":
                return clustering.density_clusters(features, self.dbscan_radius)
            return clustering.first_neighbour_clusters(features)

    config: Config
    bank: Tensor  # [the most clusters met so far, d]

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        feature_dim, generator = context.backbone.image.feature_dim, context.generator("gtp")
        self.psi = nn.Sequential(
            linear(2 * feature_dim, config.hidden_dim, generator),
            nn.ReLU(),
            linear(config.hidden_dim, config.relation_dim, generator),
        ).requires_grad_(config.train_psi)
        self.register_buffer("bank", torch.zeros(0, feature_dim))

    def forward(self, update: Update) -> Tensor:
        features = update.encoding.features
        # Clustering needs the features on the host anyway. If they have diverged, it would crash
        # before the host's own loss could report that.
        on_host = features.detach().cpu()
        if len(features) < 2 or not on_host.isfinite().all():
            return features.new_zeros(())
        members = F.one_hot(self.config.cluster(on_host) + 1).T[1:].float()
        if not len(members):
            return features.new_zeros(())
        prototypes = upload(members / members.sum(1, keepdim=True), features.device) @ features
        matched = self._move_bank(prototypes.detach())

        count = len(prototypes)
        distances = 1 - F.cosine_similarity(self._relate(prototypes), self._relate(matched), dim=2)
        total = (distances * (1 - torch.eye(count, device=features.device))).sum()
        return total if self.config.reduction == "sum" else total / max(count * (count - 1), 1)

    def _move_bank(self, prototypes: Tensor) -> Tensor:
        """Match by the Hungarian method, apply eq. 7, and return each prototype's match."""
        known = len(self.bank)
        self.bank = F.pad(self.bank, (0, 0, 0, max(len(prototypes) - known, 0)))
        costs = torch.cdist(prototypes.double(), self.bank.double()).cpu().numpy()
        slots = upload(torch.from_numpy(linear_sum_assignment(costs)[1]), prototypes.device)
        decay = self.config.decay * (slots < known)[:, None]  # a new slot takes its match outright
        matched = decay * self.bank[slots] + (1 - decay) * prototypes
        self.bank[slots] = matched
        return matched

    def _relate(self, prototypes: Tensor) -> Tensor:
        """ψ of every ordered pair, [k, k, relation_dim]."""
        pairs = torch.broadcast_tensors(prototypes[:, None], prototypes[None])
        relations: Tensor = self.psi(torch.cat(pairs, dim=2))
        return relations - relations.mean((0, 1)) if self.config.centered else relations


class TopFlow(Mvp):
    title = "TopFlow"
    port_status = FROM_PAPER
    paper = "Online Versatile Incremental Learning, ECCV 2026"

    class Config(Mvp.Config, WithPresets):
        presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
            "gentle": {"dfm.weight": 0.1, "gtp.reduction": "mean", "gtp.train_psi": False}
        }

        preset: Literal["paper", "gentle"] = added("paper")
        dfm: Dfm.Config = Dfm.Config()
        gtp: Gtp.Config = Gtp.Config()


class TopFlowReplay(Mvp):
    """TopFlow-R is TopFlow with a replay buffer.

    The buffer is a reservoir, and every loss term sees both the stream batch and the replayed
    samples.
    """

    title = "TopFlow-R"
    family = "replay"
    port_status = TopFlow.port_status
    paper = TopFlow.paper

    class Config(TopFlow.Config):
        buffer_size: NonNegativeInt = 2000
