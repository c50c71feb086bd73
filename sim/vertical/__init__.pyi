from .apps import PREDICTS, SOCKET, client_app, server_app, serving
from .models import ModelPart, parts_file
from .prediction import predict_jointly
from .scoring import party_grid, score_jointly, scores
from .settings import TASKS, VerticalSettings, learner_of
from .site import PartySite
from .tables import Side, binary_labels, features_of, intersection_file, read_side

__all__ = [
    "PREDICTS",
    "SOCKET",
    "TASKS",
    "ModelPart",
    "PartySite",
    "Side",
    "VerticalSettings",
    "binary_labels",
    "client_app",
    "features_of",
    "intersection_file",
    "learner_of",
    "parts_file",
    "party_grid",
    "predict_jointly",
    "read_side",
    "score_jointly",
    "scores",
    "server_app",
    "serving",
]
