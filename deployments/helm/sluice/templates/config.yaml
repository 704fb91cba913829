apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.metadata" . | nindent 2 }}
data:
  sluice.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
