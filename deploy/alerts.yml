groups:
  - name: jcs
    rules:
      - alert: JcsDown
        expr: up{job="jcs"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "JCS does not answer, or its database is down."}
      - alert: JcsBrokerDown
        expr: jcs_broker_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Redis does not answer, so no job starts and no end is seen."}
      - alert: JcsJobLoopStalled
        expr: jcs_job_loop_age_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The job loop has stopped. Check beat, the step workers and the console's Beat page."}
      - alert: JcsProcessMissing
        expr: jcs_processes == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No {{ $labels.role }} process is alive."}
      - alert: JcsStepsFailing
        expr: sum by (step) (increase(jcs_step_errors_total[10m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The step {{ $labels.step }} keeps raising. The worker's log has the cause."}
      - alert: JcsClusterUnreachable
        expr: jcs_cluster_healthy == 0 unless on (cluster) jcs_cluster_status{status="offline"} == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The cluster {{ $labels.cluster }} is unreachable. Its page in the console says why."}
      - alert: JcsClusterLosingJobs
        expr: sum by (cluster) (increase(jcs_attempts_failed_total{reason=~"lost|rejected|staging_failed"}[30m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Attempts on {{ $labels.cluster }} fail through no fault of their own."}
      - alert: JcsLongWait
        expr: jcs_queue_oldest_wait_seconds > 86400
        for: 15m
        labels: {severity: info}
        annotations: {summary: "A job has waited for over a day in the queue {{ $labels.queue }}."}
      - alert: JcsBudgetNearlySpent
        expr: jcs_queue_spent_hours >= 0.8 * jcs_queue_budget_hours
        labels: {severity: info}
        annotations: {summary: "The queue {{ $labels.queue }} has spent 80% or more of its {{ $labels.resource }}."}
      - alert: JcsServiceDown
        expr: jcs_service_instances{state="ready"} == 0 and on (project, service) jcs_service_instances_wanted > 0
        for: 20m
        labels: {severity: warning}
        annotations: {summary: "The service {{ $labels.project }}/{{ $labels.service }} has no ready instance."}
      - alert: JcsNoGateway
        expr: jcs_gateways == 0 and on () sum(jcs_service_instances_wanted) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Services are running, but no gateway is."}
      - alert: JcsGatewayErrors
        expr: sum by (project, service) (rate(jcs_gateway_requests_total{code="5xx"}[5m])) / sum by (project, service) (rate(jcs_gateway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of the requests to {{ $labels.project }}/{{ $labels.service }} fail."}
      - alert: JcsWebhooksBehind
        expr: min_over_time(jcs_webhook_deliveries_pending[1h]) > 100
        for: 5m
        labels: {severity: info}
        annotations: {summary: "Webhook deliveries are piling up."}
