from jcs_common.formats.quantities import *  # noqa: F403  # Drivers of other packages import it by this name.
