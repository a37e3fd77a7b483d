# An Alertmanager configuration that mails each notice of reclaim to the pod's user.
# It needs the chart values monitoring.enabled and userLabels. A pod's author chooses the user's
# name, so the route takes only plain names, and the domain is fixed.
global:
  smtp_smarthost: mail.example.org:587
  smtp_from: gpus@example.org
route:
  receiver: admins
  routes:
    - receiver: user
      matchers: ['alertname="GpupinReclaimNotice"', 'user=~"[A-Za-z0-9._-]+"']
      group_by: [user]
      repeat_interval: 24h
receivers:
  - name: admins
    email_configs: [{to: admins@example.org}]
  - name: user
    email_configs:
      - to: "{{ .GroupLabels.user }}@example.org"
        headers: {Subject: Your GPUs may be given to someone else}
        html: ""
        text: "{{ range .Alerts.Firing }}{{ .Annotations.summary }}\n{{ end }}"
