"""Optimizers. Each loads when it is first named."""

from typing import TYPE_CHECKING

from rushlight.exports import export_lazily

if TYPE_CHECKING:
    from rushlight.optim._adafactor import Adafactor as Adafactor
    from rushlight.optim._muon import Muon as Muon
    from rushlight.optim.adadelta import Adadelta as Adadelta
    from rushlight.optim.adagrad import Adagrad as Adagrad
    from rushlight.optim.adam import Adam as Adam
    from rushlight.optim.adamax import Adamax as Adamax
    from rushlight.optim.adamw import AdamW as AdamW
    from rushlight.optim.asgd import ASGD as ASGD
    from rushlight.optim.lbfgs import LBFGS as LBFGS
    from rushlight.optim.nadam import NAdam as NAdam
    from rushlight.optim.optimizer import Optimizer as Optimizer
    from rushlight.optim.radam import RAdam as RAdam
    from rushlight.optim.rmsprop import RMSprop as RMSprop
    from rushlight.optim.rprop import Rprop as Rprop
    from rushlight.optim.sgd import SGD as SGD
    from rushlight.optim.sparse_adam import SparseAdam as SparseAdam

_CLASSES = "Adadelta Adagrad Adam Adamax AdamW ASGD LBFGS NAdam Optimizer RAdam RMSprop Rprop SGD"
_HOMES = {name.lower(): name for name in _CLASSES.split()}
_HOMES |= {"_adafactor": "Adafactor", "_muon": "Muon", "sparse_adam": "SparseAdam"}
export_lazily(globals(), _HOMES)
