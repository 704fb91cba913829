{{- if eq .Values.spool "embedded" }}
{{- if or .Values.secrets.SLUICE_REDIS .Values.env.SLUICE_REDIS .Values.config.redis }}
{{- fail "a Redis is named, so set spool=redis" }}
{{- end }}
# One pod has the spool. It has no disruption budget, which could only block a drain.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "sluice.metadata" . | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "sluice.name" . }}-pods
  # So that a corrected config replaces a pod that never became ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "sluice.selector" . | nindent 6 }}
  template:
    {{- include "sluice.pod" . | nindent 4 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.volume.size }}}
{{- end }}
