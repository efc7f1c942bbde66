"""The production settings, on a home of this process's own."""

import atexit
import os
import shutil
import tempfile

for _name in list(os.environ):
    if _name in ("DATABASE_URL", "REDIS_URL") or (_name.startswith("JCS_") and _name != "JCS_SERVERS_PATH"):
        del os.environ[_name]
os.environ["JCS_HOME"] = tempfile.mkdtemp(prefix="jcs-test-")
atexit.register(shutil.rmtree, os.environ["JCS_HOME"], ignore_errors=True)

from jcs_project.settings import *  # noqa: E402, F403

DATABASES["default"]["TEST"] = {"TEMPLATE": "jcs"}  # noqa: F405
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
JCS_RETRY_DELAY_SECONDS = 0
