# Alertmanager. The webhook is all that AOI needs. Keep the Slack receiver if people want
# Alertmanager's own message too: both lead to one thread.
route:
  receiver: aoi
  group_by: [namespace, alertname]
  group_wait: 10s
  group_interval: 1m
receivers:
  - name: aoi
    webhook_configs:
      - url: http://aoi.aoi.svc:8080/alerts/alertmanager
        max_alerts: 2000  # keeps a storm under the limit of 4 MiB
        http_config:
          authorization:
            credentials_file: /etc/alertmanager/secrets/aoi/webhook-token
    slack_configs:
      - api_url_file: /etc/alertmanager/secrets/slack/url
        channel: "#alerts"
        send_resolved: true
        # The default message has the labels' values but not their names. This one has both.
        text: |-
          {{ range .Alerts }}*{{ .Status | title }}*
          {{ .Annotations.summary }}
          {{ range .Labels.SortedPairs }}• *{{ .Name }}:* `{{ .Value }}`
          {{ end }}{{ end }}
