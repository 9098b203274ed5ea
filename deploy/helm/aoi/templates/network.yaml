{{- /* Takes (list $ COMPONENT PORT PEERS). No peers means anyone. */}}
{{- define "aoi.admit" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "aoi.metadata" (slice . 0 2) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "aoi.selector" (slice . 0 2) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ index . 2 }}}]
      {{- with last . }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $own := list }}
{{- range list "bot" "training" }}
{{- $own = append $own (dict "podSelector" (dict "matchLabels" (include "aoi.selector" (list $ .) | fromYaml))) }}
{{- end }}
{{- include "aoi.admit" (list . "bot" 8080 .Values.networkPolicy.from) }}
{{- if .Values.redis.enabled }}{{ include "aoi.admit" (list . "redis" 6379 $own) }}{{ end }}
{{- if .Values.vllm.enabled }}{{ include "aoi.admit" (list . "vllm" 8000 $own) }}{{ end }}
{{- end }}
