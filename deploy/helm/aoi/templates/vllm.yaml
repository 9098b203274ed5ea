{{- if .Values.vllm.enabled }}
{{- $vllm := list . "vllm" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "aoi.metadata" $vllm | nindent 2 }}
spec:
  strategy: {type: Recreate}  # there may be no second GPU
  selector:
    matchLabels:
      {{- include "aoi.selector" $vllm | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "aoi.selector" $vllm | nindent 8 }}
    spec:
      {{- include "aoi.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.gpuNodes.nodeSelector }}
      tolerations: {{ toJson .Values.gpuNodes.tolerations }}
      containers:
        - name: vllm
          image: {{ .Values.vllm.image | quote }}
          {{- include "aoi.restricted" . | nindent 10 }}
          command: [vllm, serve, {{ .Values.vllm.model | quote }}, --port=8000, --enable-lora, --max-lora-rank=64, --max-loras=2, --max-cpu-loras=6]
          args: {{ toJson .Values.vllm.args }}
          env:
            - {name: HOME, value: /tmp}
            - {name: USER, value: aoi}
            - {name: HF_HOME, value: /models/hub}
            - {name: VLLM_ALLOW_RUNTIME_LORA_UPDATING, value: "1"}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            - name: VLLM_API_KEY
              valueFrom: {{ include "aoi.secretKey" (list . "AOI_MODEL_API_KEY") }}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources: {{ toJson .Values.vllm.resources }}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: tmp, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {{ include "aoi.modelsVolume" . | indent 10 | trim }}
        - {name: tmp, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "aoi.metadata" $vllm | nindent 2 }}
spec:
  selector:
    {{- include "aoi.selector" $vllm | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- end }}
