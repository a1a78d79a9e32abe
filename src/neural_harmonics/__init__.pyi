from . import completion as completion
from . import losses as losses
from . import metrics as metrics
from . import spectral as spectral
from .commands.adapt import adapt as adapt
from .commands.complete import complete as complete
from .commands.demo import demo as demo
from .commands.diagnose import diagnose as diagnose
from .commands.eigenmap import eigenmap as eigenmap
from .commands.embed import embed as embed
from .commands.export import export as export
from .commands.inspect import inspect as inspect
from .commands.plan import plan as plan
from .commands.predict import predict as predict
from .commands.probe import probe as probe
from .commands.report import report as report
from .commands.reproduce import reproduce as reproduce
from .commands.train import train as train
from .completion.completer import MatrixCompleter as MatrixCompleter
from .errors import HarmonicsError as HarmonicsError
from .models.encoder import Encoder as Encoder
from .models.opening import load as load
from .spectral.estimators import DiffusionMap as DiffusionMap
from .spectral.estimators import LaplacianEigenmaps as LaplacianEigenmaps
from .training.eigenmaps import NeuralEigenmaps as NeuralEigenmaps

__version__: str
