# Quality alerts and infrastructure alerts, for different people. Make two notification blocks in Prefect, put their
# ids below (`prefect block ls`), and run `prefect automation create --from-file deploy/automations.yaml`.
automations:
  - name: Sevenlink quality alerts
    trigger:
      type: event
      posture: Reactive
      expect: [sevenlink.gate.blocked, sevenlink.gate.warned, sevenlink.model.changed]
      match: {prefect.resource.id: "sevenlink.suite.*"}
    actions:
      - type: send-notification
        block_document_id: 00000000-0000-0000-0000-000000000001  # the team that owns the system
        subject: "{{ event.payload.suite }}: {{ event.payload.action }}"
        body: "{{ event.payload.headline }} Evidence: {{ event.payload.bundle }}"

  - name: Sevenlink infrastructure alerts
    trigger:
      type: event
      posture: Reactive
      expect: [sevenlink.run.errored]
      match: {prefect.resource.id: "sevenlink.suite.*"}
    actions:
      - type: send-notification
        block_document_id: 00000000-0000-0000-0000-000000000002  # whoever is on call
        subject: "{{ event.payload.suite }} could not be evaluated"
        body: "{{ event.payload.reason }}: {{ event.payload.headline }}"

  - name: Sevenlink audit alerts
    trigger:
      type: event
      posture: Reactive
      expect: [sevenlink.audit.failed]
    actions:
      - type: send-notification
        block_document_id: 00000000-0000-0000-0000-000000000002
        subject: "Evidence does not verify: {{ event.payload.suites | join(', ') or 'the whole store' }}"
        body: "{{ event.payload.headline }}"

  # A process that is killed emits nothing itself. Its worker reports the crash, or else one of the last two below does.
  - name: Sevenlink crashes
    trigger:
      type: event
      posture: Reactive
      expect: [prefect.flow-run.Crashed]
      match_related: {prefect.resource.role: flow, prefect.resource.name: evaluate}
    actions:
      - type: send-notification
        block_document_id: 00000000-0000-0000-0000-000000000002
        subject: "{{ deployment.name if deployment else flow_run.parameters.suite }} crashed"
        body: "{{ flow_run.name }}: {{ flow_run.state.message }}"

  # No worker has taken a run that is due.
  - name: Sevenlink late runs
    trigger:
      type: event
      posture: Reactive
      expect: [prefect.flow-run.Late]
      match_related: {prefect.resource.role: flow, prefect.resource.name: [evaluate, audit]}
    actions:
      - type: send-notification
        block_document_id: 00000000-0000-0000-0000-000000000002
        subject: "{{ deployment.name }} is late"
        body: "{{ flow.name }}/{{ deployment.name }} was due at {{ flow_run.expected_start_time }}. Check its workers."

  # The worker died with the run. A deployed run beats every 30 s. Marking it Crashed alerts, and frees its suite.
  - name: Sevenlink lost heartbeats
    trigger:
      type: event
      posture: Proactive
      after: [prefect.flow-run.heartbeat]
      expect:
        - prefect.flow-run.heartbeat
        - prefect.flow-run.Completed
        - prefect.flow-run.Blocked
        - prefect.flow-run.Failed
        - prefect.flow-run.Cancelled
        - prefect.flow-run.Crashed
      match: {prefect.resource.id: "prefect.flow-run.*"}
      match_related:
        - {prefect.resource.role: flow, prefect.resource.name: evaluate}
        - {prefect.resource.role: deployment}
      for_each: [prefect.resource.id]
      threshold: 1
      within: 90
    actions:
      - type: change-flow-run-state
        state: CRASHED
        message: Its heartbeats stopped. The run and its worker may have been killed.

  # The worker died after it took the run, and before the first heartbeat.
  - name: Sevenlink runs that never start
    trigger:
      type: event
      posture: Proactive
      after: [prefect.flow-run.Pending]
      expect:
        - prefect.flow-run.Running
        - prefect.flow-run.Failed
        - prefect.flow-run.Cancelled
        - prefect.flow-run.Crashed
      match: {prefect.resource.id: "prefect.flow-run.*"}
      match_related:
        - {prefect.resource.role: flow, prefect.resource.name: evaluate}
        - {prefect.resource.role: deployment}
      for_each: [prefect.resource.id]
      threshold: 1
      within: 900
    actions:
      - type: send-notification
        block_document_id: 00000000-0000-0000-0000-000000000002
        subject: "{{ deployment.name }} has not started"
        body: "A worker took {{ flow_run.name }} 15 minutes ago, and has not started it."
