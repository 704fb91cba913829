{{- if .Values.existingSecret }}
{{- if .Values.secrets }}
{{- fail "give existingSecret or secrets, not both" }}
{{- end }}
{{- else }}
{{- if not .Values.secrets.SLUICE_ADMIN_PASSWORD }}
{{- fail "set existingSecret, or secrets.SLUICE_ADMIN_PASSWORD" }}
{{- end }}
{{- if and (eq .Values.spool "redis") (not .Values.secrets.SLUICE_REDIS) }}
{{- fail "spool=redis needs the URL of Redis in secrets.SLUICE_REDIS" }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "sluice.metadata" . | nindent 2 }}
data:
  {{- range $name, $value := .Values.secrets }}
  {{ quote $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
