from .agreement import MOST_INPUTS, Agreement, agree, alike
from .analysis import MOST_COEFFICIENTS, Findings, analyse
from .cohort import describe_cohort
from .prediction import MODEL, Predictions, predict, predictions
from .questions import Derivatives, Question, Reading, Study, Values
from .regression import Regression
from .site import Site, clear_total, too_many_classes
from .summable import NameTable

__all__ = [
    "MODEL",
    "MOST_COEFFICIENTS",
    "MOST_INPUTS",
    "Agreement",
    "Derivatives",
    "Findings",
    "NameTable",
    "Predictions",
    "Question",
    "Reading",
    "Regression",
    "Site",
    "Study",
    "Values",
    "agree",
    "alike",
    "analyse",
    "clear_total",
    "describe_cohort",
    "predict",
    "predictions",
    "too_many_classes",
]
