"""The bounds on what users send. The server reads each from the setting JCS_MAX_<NAME>."""

from dataclasses import dataclass

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Limits:
    document_size: int = 4 * MIB
    document_depth: int = 20
    jobs_per_task: int = 10_000
    trials: int = 10_000
    metric_names: int = 200
    command_size: int = 64 * KIB
    env_size: int = 64 * KIB
    name_length: int = 128
    package_files: int = 1_000_000
    log_size: int = 256 * MIB
    request_size: int = 64 * MIB
    spool_size: int = 4096 * MIB
    gateway_connections: int = 4096
    instances: int = 1000
    sessions: int = 64
    webhooks: int = 20
    schedules: int = 100
    requests_per_minute: int = 30_000
    failed_logins: int = 10
