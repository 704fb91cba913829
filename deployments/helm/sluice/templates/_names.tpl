{{/* It leaves room for a suffix, and for the hash in a StatefulSet's pod labels. */}}
{{- define "sluice.name" -}}
{{ ternary .Release.Name (printf "sluice-%s" .Release.Name) (hasPrefix "sluice" .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "sluice.secret" -}}
{{ .Values.existingSecret | default (include "sluice.name" .) }}
{{- end }}

{{- define "sluice.selector" -}}
app.kubernetes.io/name: sluice
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sluice.labels" -}}
{{ include "sluice.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "sluice.metadata" -}}
name: {{ include "sluice.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "sluice.labels" . | nindent 2 }}
{{- end }}
