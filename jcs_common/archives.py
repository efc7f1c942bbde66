from jcs_common.formats.archives import *  # noqa: F403  # Drivers of other packages import it by this name.
