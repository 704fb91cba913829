{{- $outward := ne .Values.service.type "ClusterIP" }}
{{- if and $outward (not .Values.tls.secret) (not .Values.service.plain) }}
{{- fail "this service would take passwords from outside without TLS: set tls.secret or, if something in front ends TLS, service.plain=true" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sluice.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if $outward }}
  # The audit log and the limit on failed logins need the client's own address.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "sluice.selector" . | nindent 4 }}
  ports:
    {{- if or (not $outward) .Values.service.plain }}
    - {name: mqtt, port: 1883, targetPort: mqtt}
    - {name: http, port: 8080, targetPort: http}
    {{- end }}
    {{- if .Values.tls.secret }}
    - {name: mqtts, port: 8883, targetPort: mqtts}
    - {name: https, port: 443, targetPort: https}
    {{- end }}
---
# Every pod by its own address, ready or not, and only inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "sluice.name" . }}-pods
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "sluice.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "sluice.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
