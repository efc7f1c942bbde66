import os
import signal

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from jcs_common.memory import share_freed_memory
from jcs_project.up.children import SUPERVISED, die_with_parent

# granian's worker would outlive a killed master, and keep the port.
if os.environ.get(SUPERVISED):
    die_with_parent(signal.SIGKILL)

share_freed_memory()
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "jcs_project.settings")
application = get_wsgi_application()
get_resolver().check()  # Loads the views now, not in the first request.
