{{- define "sluice.pod" -}}
{{- $redis := eq .Values.spool "redis" -}}
metadata:
  labels:
    {{- include "sluice.labels" . | nindent 4 }}
  annotations:
    checksum/config: {{ list .Values.config .Values.secrets | toJson | sha256sum | quote }}
    {{- with .Values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  automountServiceAccountToken: false
  # They would set variables that start with SLUICE_.
  enableServiceLinks: false
  terminationGracePeriodSeconds: 30
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- with pick .Values "nodeSelector" "tolerations" "affinity" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- if $redis }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "sluice.selector" . | nindent 10 }}
  {{- end }}
  containers:
    - name: sluice
      image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        - serve
        - --config=/etc/sluice/config/sluice.yaml
        - --mqtt=:1883
        - --http=:8080
        {{- if .Values.tls.secret }}
        - --mqtts=:8883
        - --https=:8443
        - --tls-cert=/etc/sluice/tls/tls.crt
        - --tls-key=/etc/sluice/tls/tls.key
        {{- end }}
        {{- if not $redis }}
        - --data=/data/sluice-data
        {{- end }}
      envFrom:
        - secretRef: {name: {{ include "sluice.secret" . | quote }}}
      env:
        {{- /* Naming these keys keeps a pod from starting without them. */}}
        {{- range ternary (list "SLUICE_ADMIN_PASSWORD" "SLUICE_REDIS") (list "SLUICE_ADMIN_PASSWORD") $redis }}
        - name: {{ . }}
          valueFrom:
            secretKeyRef: {name: {{ include "sluice.secret" $ | quote }}, key: {{ . }}}
        {{- end }}
        {{- range $name, $value := .Values.env }}
        - {name: {{ quote $name }}, value: {{ quote $value }}}
        {{- end }}
      ports:
        - {name: mqtt, containerPort: 1883}
        - {name: http, containerPort: 8080}
        {{- if .Values.tls.secret }}
        - {name: mqtts, containerPort: 8883}
        - {name: https, containerPort: 8443}
        {{- end }}
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 1
        failureThreshold: 300
      # Sluice outlasts the loss of its spool, so that fails only readiness.
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        periodSeconds: 5
        timeoutSeconds: 3
      {{- if $redis }}
      lifecycle:
        # Time for the service to stop sending clients here.
        preStop:
          sleep: {seconds: 5}
      {{- end }}
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/sluice/config, readOnly: true}
        {{- if not $redis }}
        - {name: data, mountPath: /data}
        {{- end }}
        {{- if .Values.tls.secret }}
        - {name: tls, mountPath: /etc/sluice/tls, readOnly: true}
        {{- end }}
        {{- range $i, $name := .Values.mountSecrets }}
        - {name: secret-{{ $i }}, mountPath: /etc/sluice/secrets/{{ $name }}, readOnly: true}
        {{- end }}
  volumes:
    - name: config
      configMap: {name: {{ include "sluice.name" . }}}
    {{- with .Values.tls.secret }}
    - name: tls
      secret: {secretName: {{ quote . }}}
    {{- end }}
    {{- range $i, $name := .Values.mountSecrets }}
    - name: secret-{{ $i }}
      secret: {secretName: {{ quote $name }}}
    {{- end }}
{{- end }}
