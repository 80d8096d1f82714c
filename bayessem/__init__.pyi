from . import datasets as datasets
from .comparison import compare as compare
from .enumeration import Enumeration as Enumeration
from .enumeration import compare_classes as compare_classes
from .enumeration import compare_factors as compare_factors
from .errors import BayesSEMError as BayesSEMError
from .errors import BayesSEMWarning as BayesSEMWarning
from .explorer import explore as explore
from .fitted import Fit as Fit
from .loading import load as load
from .measurement_invariance import invariance as invariance
from .model import Model as Model
from .model import fit as fit
from .results.diagnosis import Diagnosis as Diagnosis
from .results.identification import Identification as Identification
from .results.invariance import Invariance as Invariance
from .results.measures import Measures as Measures
from .results.report import Report as Report
from .sample_sizes import plot_sample_sizes as plot_sample_sizes
from .show.tables import write_table as write_table
from .studies.calibration import Calibration as Calibration
from .studies.calibration import calibrate as calibrate
from .studies.study import Study as Study
from .studies.study import study as study

__version__: str
