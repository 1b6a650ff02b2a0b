"""Whole models from the survey of tensor decompositions in deep learning."""

from gtnly.models.boltzmann import RBM
from gtnly.models.classifiers import GraphClassifier, TreeClassifier
from gtnly.models.hidden_tree import HiddenTreeClassifier, HiddenTreeMarkov
from gtnly.models.knowledge import KnowledgeGraph
from gtnly.models.mode_gradients import ModeGradients
from gtnly.models.train_distribution import TrainDistribution

__all__ = ["RBM", "GraphClassifier", "HiddenTreeClassifier", "HiddenTreeMarkov", "KnowledgeGraph"]
__all__ += ["ModeGradients", "TrainDistribution", "TreeClassifier"]
