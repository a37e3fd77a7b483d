# The Grafana dashboard. templates/grafana.yaml turns it into JSON, and adds the variable `selector`.
# Every extender exports the whole cluster, so a sum is divided by the number of their scrapes.
uid: gpupin
title: GPUs (gpupin)
tags: [gpupin]
schemaVersion: 39
time: {from: now-7d, to: now}
graphTooltip: 1
templating:
  list:
    - {name: datasource, label: Data source, type: datasource, query: prometheus}

panels:
  - &stat
    type: stat
    datasource: &datasource {type: prometheus, uid: "${datasource}"}
    title: GPUs
    description: Whole cards, however they are divided.
    gridPos: {x: 0, "y": 0, w: 4, h: 4}
    fieldConfig: {defaults: {color: {mode: fixed, fixedColor: text}}}
    targets:
      - {refId: A, instant: true, expr: "max(gpupin_gpus{${selector:raw}})"}
  - <<: *stat
    title: Free
    description: The whole GPUs in `gpupin free` for nvidia.com/gpu. The graph below has the rest.
    gridPos: {x: 4, "y": 0, w: 4, h: 4}
    targets:
      - {refId: A, instant: true, expr: 'max(gpupin_free_devices{resource="nvidia.com/gpu",kind="whole",${selector:raw}})'}
  - <<: *stat
    title: Held
    description: By pods. A MIG slice or a time-sliced replica counts as its part of a card.
    gridPos: {x: 8, "y": 0, w: 4, h: 4}
    targets:
      - refId: A
        instant: true
        expr: &held >-
          (sum(gpupin_gpu_held{${selector:raw}}) or vector(0)) / count(gpupin_gpus{${selector:raw}})
  - <<: *stat
    title: Idle
    description: The part of the held GPUs that is not used. Two GPUs at 25% make 1.5.
    gridPos: {x: 12, "y": 0, w: 4, h: 4}
    targets:
      - refId: A
        instant: true
        expr: &idle >-
          (sum(gpupin_gpu_held{${selector:raw}} - gpupin_gpu_used{${selector:raw}}) or vector(0))
          / count(gpupin_gpus{${selector:raw}})
  - <<: *stat
    title: In outside use
    description: Busy, and held by no pod. `gpupin jobs -A` says since when, and why.
    gridPos: {x: 16, "y": 0, w: 4, h: 4}
    targets:
      - refId: A
        instant: true
        expr: &outside >-
          (sum(gpupin_gpu_foreign{${selector:raw}}) or vector(0)) / count(gpupin_gpus{${selector:raw}})
  - <<: *stat
    title: Sick
    description: They take no new pod.
    gridPos: {x: 20, "y": 0, w: 4, h: 4}
    fieldConfig:
      defaults:
        thresholds: {mode: absolute, steps: [{color: green, value: null}, {color: red, value: 1}]}
    targets:
      - refId: A
        instant: true
        expr: &sick >-
          count(max by (uuid) (gpupin_gpu_health{status="sick",${selector:raw}}))
          or 0 * max(gpupin_gpus{${selector:raw}})

  - &graph
    type: timeseries
    datasource: *datasource
    title: GPUs over time
    gridPos: {x: 0, "y": 4, w: 8, h: 9}
    fieldConfig: {defaults: {min: 0}}
    targets:
      - {refId: A, legendFormat: held, expr: *held}
      - {refId: B, legendFormat: idle, expr: *idle}
      - {refId: C, legendFormat: in outside use, expr: *outside}
      - {refId: D, legendFormat: sick, expr: *sick}
  - <<: *graph
    title: Free, by resource
    gridPos: {x: 8, "y": 4, w: 8, h: 9}
    targets:
      - {refId: A, legendFormat: "{{resource}} ({{kind}})", expr: "max by (resource, kind) (gpupin_free_devices{${selector:raw}})"}
  - <<: *graph
    title: Held, by namespace
    gridPos: {x: 16, "y": 4, w: 8, h: 9}
    fieldConfig: {defaults: {min: 0, custom: {fillOpacity: 40, stacking: {mode: normal}}}}
    targets:
      - refId: A
        legendFormat: "{{namespace}}"
        expr: >-
          sum by (namespace) (gpupin_gpu_held{${selector:raw}}) / scalar(count(gpupin_gpus{${selector:raw}}))

  - &table
    type: table
    datasource: *datasource
    title: GPU-hours, by namespace
    description: As `gpupin usage` counts them, in coarser steps. That command also names the gaps.
    gridPos: {x: 0, "y": 13, w: 12, h: 9}
    interval: 2m
    maxDataPoints: 500
    fieldConfig: {defaults: {decimals: 1}}
    options: {sortBy: [{displayName: Held, desc: true}]}
    transformations:
      - {id: merge, options: {}}
      - id: organize
        options:
          excludeByName: {Time: true}
          renameByName: {"Value #A": Held, "Value #B": Used, "Value #C": Idle}
    targets:
      - &column
        refId: A
        instant: true
        format: table
        expr: >-
          $__interval_ms / 3600000 * sum_over_time((
          sum by (namespace) (sum_over_time(gpupin_gpu_held{${selector:raw}}[2m]))
          / scalar(sum(count_over_time(gpupin_gpus{${selector:raw}}[2m]))))[$__range:$__interval])
      - <<: *column
        refId: B
        expr: >-
          $__interval_ms / 3600000 * sum_over_time((
          sum by (namespace) (sum_over_time(gpupin_gpu_used{foreign="",${selector:raw}}[2m]))
          / scalar(sum(count_over_time(gpupin_gpus{${selector:raw}}[2m]))))[$__range:$__interval])
      - <<: *column
        refId: C
        expr: >-
          $__interval_ms / 3600000 * sum_over_time((
          sum by (namespace) (sum_over_time(gpupin_gpu_held{${selector:raw}}[2m]) - sum_over_time(gpupin_gpu_used{${selector:raw}}[2m]))
          / scalar(sum(count_over_time(gpupin_gpus{${selector:raw}}[2m]))))[$__range:$__interval])
  - <<: *table
    title: GPU-hours, by model
    gridPos: {x: 12, "y": 13, w: 12, h: 9}
    targets:
      - <<: *column
        expr: >-
          $__interval_ms / 3600000 * sum_over_time((
          sum by (model) (sum_over_time(gpupin_gpu_held{${selector:raw}}[2m]))
          / scalar(sum(count_over_time(gpupin_gpus{${selector:raw}}[2m]))))[$__range:$__interval])
      - <<: *column
        refId: B
        expr: >-
          $__interval_ms / 3600000 * sum_over_time((
          sum by (model) (sum_over_time(gpupin_gpu_used{foreign="",${selector:raw}}[2m]))
          / scalar(sum(count_over_time(gpupin_gpus{${selector:raw}}[2m]))))[$__range:$__interval])
      - <<: *column
        refId: C
        expr: >-
          $__interval_ms / 3600000 * sum_over_time((
          sum by (model) (sum_over_time(gpupin_gpu_held{${selector:raw}}[2m]) - sum_over_time(gpupin_gpu_used{${selector:raw}}[2m]))
          / scalar(sum(count_over_time(gpupin_gpus{${selector:raw}}[2m]))))[$__range:$__interval])

  - <<: *table
    title: Idle jobs
    description: "`gpupin jobs -A --idle` names them."
    gridPos: {x: 0, "y": 22, w: 8, h: 8}
    fieldConfig: {defaults: {}}
    options: {sortBy: [{displayName: GPU-hours wasted, desc: true}]}
    transformations:
      - {id: merge, options: {}}
      - id: organize
        options:
          excludeByName: {Time: true}
          renameByName: {"Value #A": Jobs, "Value #B": GPU-hours wasted}
    targets:
      - <<: *column
        expr: max by (namespace) (gpupin_idle_jobs{${selector:raw}})
      - <<: *column
        refId: B
        expr: max by (namespace) (gpupin_idle_wasted_gpu_seconds{${selector:raw}}) / 3600
  - <<: *table
    title: Sick and degraded GPUs
    description: "`gpupin gpus` says more."
    gridPos: {x: 8, "y": 22, w: 16, h: 8}
    fieldConfig: {defaults: {noValue: None}}
    options: {}
    transformations:
      - {id: organize, options: {excludeByName: {Time: true, Value: true}}}
    targets:
      - <<: *column
        expr: max by (node, uuid, model, status, reason, action) (gpupin_gpu_health{${selector:raw}})
