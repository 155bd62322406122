"""Measure the decision boundaries of trained classifiers by Monte Carlo, with standard errors.

Start with `measure`, whose arguments the other functions share. `survey` averages over a whole data
set, `compare` compares models, and `Noise` gives the motion a shape.
"""

import lazy_loader

# The stub lists the public names. Each is imported on first use, so a worker stays light and
# stored results open without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
