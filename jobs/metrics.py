from jcs_common.runtime.metrics import LONG, Counter, Histogram

PHASE_SECONDS = Histogram("jcs_job_phase_seconds", "How long jobs spent in each phase.", ("phase", "cluster"), LONG)
JOBS_ENDED = Counter("jcs_jobs_ended_total", "Jobs that reached a final state.", ("state", "queue", "cluster"))
ATTEMPTS_FAILED = Counter("jcs_attempts_failed_total", "Failed attempts, retried or not.", ("reason", "cluster"))
PREEMPTIONS = Counter("jcs_preemptions_total", "Attempts that JCS stopped for other jobs.", ("queue", "cluster"))
