{{/*
Confines a component's writes to its own node and its own keys, which RBAC cannot do.
Takes (list $ "component" (dict "what" "in words" "label" "CEL on key k" "annotation" "the same")).
With "onAnyNode" it confines only the keys.
*/}}
{{- define "gpupin.ownNodePolicy" -}}
{{- $component := index . 1 -}}
{{- $own := index . 2 -}}
{{ include "gpupin.policy" (list (first .) $component nil) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    {{- include "gpupin.byAccount" . | nindent 4 }}
  variables:
    - {name: both, expression: "[[dyn(object).metadata, dyn(oldObject).metadata], [dyn(oldObject).metadata, dyn(object).metadata]]"}
  validations:
    {{- if not $own.onAnyNode }}
    - message: gpupin's {{ $component }} may change only the node that it runs on
      expression: |-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    {{- end }}
    - message: gpupin's {{ $component }} may change only {{ $own.what }}
      expression: |-
        object.spec == oldObject.spec && variables.both.all(m,
          m[0].?finalizers == m[1].?finalizers && m[0].?ownerReferences == m[1].?ownerReferences &&
          m[0].?labels.orValue({}).all(k,
            {{ $own.label }} || m[0].?labels[?k] == m[1].?labels[?k]) &&
          m[0].?annotations.orValue({}).all(k,
            {{ $own.annotation }} || m[0].?annotations[?k] == m[1].?annotations[?k]))
{{- end }}
