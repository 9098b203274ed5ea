# Grafana: a contact point, for provisioning/alerting/. Leave the payload at its default.
apiVersion: 1
contactPoints:
  - orgId: 1
    name: aoi
    receivers:
      - uid: aoi
        type: webhook
        settings:
          url: http://aoi.aoi.svc:8080/alerts/grafana
          authorization_scheme: Bearer
          authorization_credentials: $AOI_WEBHOOK_TOKEN
          maxAlerts: 2000
