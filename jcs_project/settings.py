"""Production settings. What can be changed is read from the environment: see docs/settings.md."""

import os
from importlib.metadata import version
from typing import Any

import django_stubs_ext
import environ
from django.core.exceptions import ImproperlyConfigured
from django.http.request import split_domain_port

from console import theme
from jcs_common.formats.quantities import parse_duration
from jcs_common.runtime.home import Home
from jcs_common.runtime.memory import collect_rarely
from jcs_project import environment
from jcs_project.environment import count, flag, setting, words
from jcs_project.redis_url import RedisUrl
from jcs_project.up import postgres, valkey

django_stubs_ext.monkeypatch()
collect_rarely()

_home = Home.locate()

JCS_VERSION = version("jcs-scheduler")
JCS_HOME = _home.path
JCS_MACHINE = os.environ.get("JCS_MACHINE") or _home.machine()
JCS_LOCAL_DIRECT_INSTANCES = setting("JCS_LOCAL_DIRECT_INSTANCES", flag, False)
JCS_WAKE_FIFO = str(_home.run_dir / "wake")
JCS_LIMITS = environment.limits()
JCS_LEASE_SECONDS = max(setting("JCS_LEASE", parse_duration, 6), 1)
JCS_RETRY_DELAY_SECONDS = setting("JCS_RETRY_DELAY", parse_duration, 2)
JCS_FAULT_RETRIES = setting("JCS_FAULT_RETRIES", count, 3)
JCS_CLUSTER_LOSS_SECONDS = setting("JCS_CLUSTER_LOSS_AFTER", parse_duration, 600)
JCS_MAX_BUILD_SECONDS = max(setting("JCS_MAX_BUILD_TIME", parse_duration, 3600), 1)
JCS_KEEP_FAILED_SECONDS = setting("JCS_KEEP_FAILED_OUTPUT", parse_duration, 7 * 86400)
JCS_KEEP_CHECKPOINTS_SECONDS = setting("JCS_KEEP_CHECKPOINTS", parse_duration, 3 * 86400)
JCS_KEEP_LOGS_SECONDS = environment.retention("JCS_KEEP_LOGS", 180 * 86400)
JCS_KEEP_EVENTS_SECONDS = environment.retention("JCS_KEEP_EVENTS", 180 * 86400)
JCS_KEEP_AUDIT_SECONDS = environment.retention("JCS_KEEP_AUDIT", None)
JCS_KEEP_TASKS_SECONDS = environment.retention("JCS_KEEP_TASKS", None)
JCS_KEEP_UPLOADS_SECONDS = setting("JCS_KEEP_UPLOADS", parse_duration, 2 * 86400)
JCS_CLIENT_TIMEOUT_SECONDS = max(setting("JCS_CLIENT_TIMEOUT", parse_duration, 60), 1)
JCS_GATEWAY_URL = setting("JCS_GATEWAY_URL", environment.http_url, "")
JCS_GATEWAY_PORT = setting("JCS_GATEWAY_PORT", count, 8701)
JCS_GATEWAY_ORIGINS = setting("JCS_GATEWAY_ORIGINS", environment.origins, frozenset[str]())
JCS_GATEWAY_TIMEOUT_SECONDS = max(setting("JCS_GATEWAY_TIMEOUT", parse_duration, 20), 3)
JCS_APPS_DOMAIN = setting("JCS_APPS_DOMAIN", environment.domain, "localhost")
JCS_REPLACE_AFTER_SECONDS = setting("JCS_REPLACE_AFTER", parse_duration, 30)
JCS_PORTAL_HOLD_SECONDS = setting("JCS_PORTAL_HOLD", parse_duration, 86400)
JCS_WEBHOOK_HOSTS = words("JCS_WEBHOOK_HOSTS")
JCS_WEBHOOK_PATIENCE_SECONDS = setting("JCS_WEBHOOK_PATIENCE", parse_duration, 3 * 86400)

SECRET_KEY = os.environ.get("JCS_SECRET_KEY") or _home.secret_key()
JCS_ENCRYPTION_KEYS = words("JCS_ENCRYPTION_KEY")
JCS_ENCRYPTION_KEY_FILE = None if JCS_ENCRYPTION_KEYS else _home.encryption_key_file()
DEBUG = setting("JCS_DEBUG", flag, False)
JCS_METRICS_TOKEN = os.environ.get("JCS_METRICS_TOKEN", "").strip()
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *words("JCS_ALLOWED_HOSTS")]
CSRF_TRUSTED_ORIGINS = words("JCS_TRUSTED_ORIGINS")
JCS_PUBLIC_URL = setting("JCS_PUBLIC_URL", environment.origin, "")
if JCS_PUBLIC_URL:
    ALLOWED_HOSTS.append(split_domain_port(JCS_PUBLIC_URL.partition("://")[2])[0])
    CSRF_TRUSTED_ORIGINS.append(JCS_PUBLIC_URL)
if JCS_PUBLIC_URL.startswith("https://"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_SSL_HOST = JCS_PUBLIC_URL.removeprefix("https://")
    # No redirect for these: programs on JCS's machine call them directly, and a redirect comes too late to protect a
    # token.
    SECURE_REDIRECT_EXEMPT = ["^(api/|pcm/|healthz$|readyz$|metrics$)"]
    SECURE_HSTS_SECONDS = 365 * 86400
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
JCS_PROXIES = setting("JCS_PROXIES", count, 1 if JCS_PUBLIC_URL.startswith("https://") else 0)
# An app's script can set cookies for a domain that it shares with the console, but none that has this prefix.
_cookie_prefix = "__Host-" if JCS_PUBLIC_URL.startswith("https://") and JCS_APPS_DOMAIN != "localhost" else ""
SESSION_COOKIE_NAME = f"{_cookie_prefix}jcs_session"
CSRF_COOKIE_NAME = f"{_cookie_prefix}jcs_csrf"

JCS_OIDC_ISSUER = setting("JCS_OIDC_ISSUER", environment.issuer, "")
JCS_OIDC_CLIENT_ID = environment.needed_by("JCS_OIDC_ISSUER", "JCS_OIDC_CLIENT_ID")
JCS_OIDC_CLIENT_SECRET = environment.needed_by("JCS_OIDC_ISSUER", "JCS_OIDC_CLIENT_SECRET")
JCS_OIDC_SCOPES = words("JCS_OIDC_SCOPES")
JCS_OIDC_GROUPS_CLAIM = setting("JCS_OIDC_GROUPS_CLAIM", str, "groups")

_mail = setting("JCS_EMAIL_URL", environment.mail_server, dict[str, Any]())
JCS_SENDS_MAIL = bool(_mail)
EMAIL_HOST, EMAIL_PORT = _mail.get("EMAIL_HOST", ""), _mail.get("EMAIL_PORT", 25)
EMAIL_HOST_USER, EMAIL_HOST_PASSWORD = _mail.get("EMAIL_HOST_USER") or "", _mail.get("EMAIL_HOST_PASSWORD") or ""
EMAIL_USE_TLS, EMAIL_USE_SSL = _mail.get("EMAIL_USE_TLS", False), _mail.get("EMAIL_USE_SSL", False)
EMAIL_TIMEOUT = 30
_mail_domain = split_domain_port(JCS_PUBLIC_URL.partition("://")[2])[0] or "localhost"
DEFAULT_FROM_EMAIL = setting("JCS_EMAIL_FROM", environment.sender, f"JCS <jcs@{_mail_domain}>")

INSTALLED_APPS = [
    "console",  # First, so that its templates replace the theme's.
    "unfold",
    "django.contrib.admin.apps.SimpleAdminConfig",  # The URLconf imports the admin, so that workers need not.
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.staticfiles",
    "django_celery_beat",
    "django_filters",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
    "accounts",
    "events",
    "clusters",
    "storage",
    "jobs",
    "inference",
    "experiments",
    "portal",
    "jcs_project",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "jcs_common.web.middleware.ClientAddressMiddleware",
    "jcs_common.web.middleware.VersionMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "portal.envelope.EnvelopeMiddleware",
    "jcs_common.web.middleware.UserErrorMiddleware",
    "jcs_common.web.middleware.IgnoredParametersMiddleware",
    "jcs_common.db.audit.AuditMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "console.once.OnceMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "jcs_project.urls"
WSGI_APPLICATION = "jcs_project.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
AUTHENTICATION_BACKENDS = ["accounts.throttling.ThrottledBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_REDIRECT_URL = "admin:index"
DATA_UPLOAD_MAX_NUMBER_FIELDS = 2100  # An admin action posts one field for each selected row.
DATA_UPLOAD_MAX_MEMORY_SIZE = 3 * JCS_LIMITS.document_size + (1 << 20)  # URL encoding can triple a document.
TIME_ZONE = "UTC"
USE_I18N = False

# Served straight from the installed packages, so there is no collectstatic to forget.
STATIC_URL = "static/"
WHITENOISE_USE_FINDERS = True
UNFOLD = theme.UNFOLD


def _database() -> dict[str, Any]:
    url = os.environ.get("DATABASE_URL")
    if url and not url.startswith(("postgres://", "postgresql://")):
        raise ImproperlyConfigured("DATABASE_URL: JCS needs PostgreSQL, as in postgresql://user:password@host/jcs.")
    config: dict[str, Any] = environ.Env.db_url_config(url) if url else postgres.django_config(_home)
    options = {
        "connect_timeout": 3,
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "tcp_user_timeout": 15_000,
    }
    # Each thread keeps its own connection. Unlike a pool, this fails at once in an outage, and recovers at once.
    return config | {
        "ENGINE": "jcs_project.postgresql",
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
        "OPTIONS": options | config.get("OPTIONS", {}),
    }


DATABASES = {"default": _database()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

_redis = setting("REDIS_URL", RedisUrl.parse, None) or RedisUrl.parse(valkey.url(_home))
JCS_REDIS_OPTIONS = _redis.options
CELERY_BROKER_URL = _redis.for_celery
CELERY_BROKER_USE_SSL = _redis.tls or None
CELERY_BROKER_TRANSPORT_OPTIONS = _redis.transport_options

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["accounts.authentication.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_THROTTLE_CLASSES": ["accounts.throttling.RequestsPerUser"],
    "DEFAULT_PARSER_CLASSES": ["jcs_common.web.bodies.JsonBody", "jcs_common.web.bodies.YamlBody"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "jcs_common.web.bodies.IgnoreAccept",
    "DEFAULT_PAGINATION_CLASS": "jcs_common.web.pagination.NewestFirst",
    "DEFAULT_SCHEMA_CLASS": "jcs_common.web.openapi.SchemaWithErrors",
    "DEFAULT_METADATA_CLASS": None,
    "EXCEPTION_HANDLER": "jcs_common.web.errors.exception_handler",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "JCS",
    "DESCRIPTION": "One queue over all of an AI team's clusters.",
    "VERSION": JCS_VERSION,
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1|/pcm/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "POSTPROCESSING_HOOKS": [],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
        "json": {"()": "jcs_common.runtime.json_logs.JsonFormatter"},
    },
    "filters": {
        # A 503 is an answer, not a bug, and its cause is logged where it is found.
        "not_503": {
            "()": "django.utils.log.CallbackFilter",
            "callback": lambda record: getattr(record, "status_code", None) != 503,
        }
    },
    "handlers": {
        "stderr": {
            "class": "logging.StreamHandler",
            "formatter": setting("JCS_LOG_FORMAT", environment.log_format, "plain"),
        }
    },
    "root": {"handlers": ["stderr"], "level": setting("JCS_LOG_LEVEL", environment.log_level, "INFO")},
    "loggers": {
        "botocore": {"level": "WARNING"},  # At lower levels it logs request signatures.
        "celery": {"level": "WARNING"},
        "flower": {"level": "ERROR"},  # It warns of workers that are still starting.
        "kombu": {"level": "ERROR"},
        "django": {"handlers": [], "level": "WARNING"},
        "django.request": {"level": "ERROR", "filters": ["not_503"]},
        "django_celery_beat": {"level": "WARNING"},
    },
}
