from jcs_common.runtime.home import *  # noqa: F403  # Drivers of other packages import it by this name.
