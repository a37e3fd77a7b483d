{{/* Most helpers take (list $ "component"). */}}

{{- define "gpupin.selector" -}}
app.kubernetes.io/name: gpupin
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "gpupin.clusterMetadata" -}}
name: gpupin-{{ index . 1 }}
labels:
  {{- include "gpupin.selector" . | nindent 2 }}
{{- end }}

{{- define "gpupin.metadata" -}}
{{ include "gpupin.clusterMetadata" . }}
namespace: {{ (first .).Release.Namespace }}
{{- end }}

{{- define "gpupin.service" -}}
{{- $ports := index . 2 -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "gpupin.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "gpupin.selector" . | nindent 4 }}
  ports:
    - {name: {{ $ports.name }}, port: {{ $ports.port }}, targetPort: {{ $ports.name }}}
{{- end }}

{{/* A Deployment's selector, and its template up to the containers. */}}
{{- define "gpupin.pods" -}}
{{- $ := first . -}}
selector:
  matchLabels:
    {{- include "gpupin.selector" . | nindent 4 }}
template:
  metadata:
    labels:
      {{- include "gpupin.selector" . | nindent 6 }}
    annotations:
      checksum/settings: {{ list (include "gpupin.settings" $) $.Values.scheduler.configuration | toJson | sha256sum }}
      # Calls that a mesh forwards would seem to come from loopback.
      sidecar.istio.io/inject: "false"
      linkerd.io/inject: disabled
  spec:
    serviceAccountName: gpupin-{{ index . 1 }}
    enableServiceLinks: false
    imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
    nodeSelector: {{ toJson $.Values.nodeSelector }}
    tolerations: {{ toJson $.Values.tolerations }}
    priorityClassName: {{ quote $.Values.priorityClassName }}
    topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "gpupin.selector" . | nindent 12 }}
{{- end }}

{{- define "gpupin.restricted" -}}
runAsNonRoot: true
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "gpupin.image" -}}
image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What every server's container has. Takes (list $ "component" "http|https"). */}}
{{- define "gpupin.container" -}}
{{- $ := first . -}}
{{- $values := index $.Values (index . 1) -}}
{{- $scheme := index . 2 -}}
name: {{ index . 1 }}
{{ include "gpupin.image" $ }}
envFrom:
  - configMapRef: {name: gpupin}
ports:
  - {name: {{ $scheme }}, containerPort: {{ $values.port }}}
readinessProbe:
  httpGet: {path: /readyz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
  timeoutSeconds: 5
  failureThreshold: 6
resources: {{ toJson $values.resources }}
{{- end }}

{{/* gunicorn's heartbeat file, and keys on their way into OpenSSL. */}}
{{- define "gpupin.tmpVolume" -}}
- {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
{{- end }}

{{- define "gpupin.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gpupin.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "gpupin.selector" . | nindent 6 }}
{{- end }}
