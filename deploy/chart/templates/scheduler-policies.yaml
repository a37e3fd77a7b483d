{{- if ne .Values.routing "none" }}
# Nothing runs as this account. An annotation on it says which extender may bind and evict;
# scheduler_ext/bind/term.py says how, and why it is not a Lease.
apiVersion: v1
kind: ServiceAccount
automountServiceAccountToken: false
metadata:
  {{- include "gpupin.metadata" (list . "binder") | nindent 2 }}
{{ include "gpupin.policy" (list . "binder" (dict "name" "gpupin-binder")) }}
  # An API server that has not loaded the parameter yet must not refuse every scheduler's Bindings.
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: ServiceAccount}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings, pods/eviction], operations: [CREATE]}
  matchConditions:
    - name: names-its-term
      expression: "'gpupin.io/binder-term' in object.metadata.?annotations.orValue({})"
  validations:
    # Not `==`: an API server whose copy of the term is behind must still admit the new term.
    - message: another gpupin extender has taken over since this Binding was decided
      reason: Forbidden
      expression: |-
        int(object.metadata.annotations['gpupin.io/binder-term']) >=
          int(params.metadata.?annotations[?'gpupin.io/binder-term'].orValue('0'))
{{- end }}
{{- if eq .Values.routing "default-scheduler" }}
{{ include "gpupin.policy" (list . "extender" nil) }}
  # RBAC cannot say "only GPU pods, and only as an eviction would".
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    {{- include "gpupin.byAccount" (list . "extender") | nindent 4 }}
  validations:
    - message: gpupin's extender may end only a GPU pod that has a node, outside the exempt namespaces
      reason: Forbidden
      expression: |-
        has(oldObject.spec.nodeName) && !(request.namespace in {{ include "gpupin.exemptNamespaces" . }}) &&
        [dyn(oldObject)].exists(p,
          {{- include "gpupin.cel.usesGpus" . | nindent 10 }})
    - message: gpupin's extender may only set the condition DisruptionTarget, and then delete the pod
      reason: Forbidden
      expression: |-
        request.operation == 'DELETE'
          ? oldObject.status.?conditions.orValue([]).exists(c, c.type == 'DisruptionTarget')
          : [[dyn(object), dyn(oldObject)], [dyn(oldObject), dyn(object)]].all(p,
              ['labels', 'annotations', 'finalizers'].all(k, p[0].metadata[?k] == p[1].metadata[?k]) &&
              p[0].status.all(k, k == 'conditions' || p[0].status[?k] == p[1].status[?k]) &&
              p[0].status.?conditions.orValue([]).all(c,
                c.type == 'DisruptionTarget' || c in p[1].status.?conditions.orValue([])))
{{- end }}
{{- if eq .Values.routing "dedicated" }}
{{- $scheduler := list . "scheduler" }}
{{- $lease := (mergeOverwrite (include "gpupin.schedulerConfiguration" . | fromYaml) .Values.scheduler.configuration).leaderElection }}
{{ include "gpupin.policy" (list . "scheduler" nil) }}
  # The stock role system:kube-scheduler includes the default scheduler's lease.
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases, leasecandidates], operations: ["*"]}
  matchConditions:
    {{- include "gpupin.byAccount" $scheduler | nindent 4 }}
  validations:
    - message: gpupin's scheduler may write only its own lease
      reason: Forbidden
      expression: |-
        request.namespace == '{{ $lease.resourceNamespace }}' && request.name == '{{ $lease.resourceName }}'
{{- if gt (int .Values.scheduler.replicas) 1 }}
{{ include "gpupin.policy" (list . "leader" (dict "selector" (dict "matchLabels" (include "gpupin.selector" $scheduler | fromYaml)))) }}
  # kube-scheduler would go on leading beside an extender that is frozen or down, and place
  # nothing. So a pod that is not Ready may give the lease up, but not take or renew it.
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        resources: [leases]
        resourceNames: [{{ $lease.resourceName }}]
        operations: [CREATE, UPDATE]
  matchConditions:
    {{- include "gpupin.byAccount" $scheduler | nindent 4 }}
    - name: claims-the-lead
      expression: object.spec.?holderIdentity.orValue('') != ''
  validations:
    - message: this pod of gpupin's scheduler is not Ready, so it may not lead
      reason: Forbidden
      expression: |-
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([]) != [params.metadata.name] ||
        params.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
{{- end }}
{{- end }}
