{{- /* Helm renders the files from the last name to the first, so this fails before others can. */}}
{{- if or (not .Values.relay) (and .Values.relay.nodeSelector (not .Values.rollout)) }}
{{- fail "this release has new values, which --reuse-values leaves out. Use --reset-then-reuse-values." }}
{{- end }}
{{- if and (.Values.dra).taintRules (ne .Values.injection "dra") }}
{{- fail "dra.taintRules needs injection: dra." }}
{{- end }}
