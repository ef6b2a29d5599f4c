# For pull steps beyond the clone of `sevenlink deploy --git`, and for a scheduled audit.
# Put it in your project's root, change the repository, suite and store, and run `prefect deploy --all`.
# Sevenlink and what your system imports must be installed where the worker runs.
name: evaluations

pull:
  - prefect.deployments.steps.git_clone:
      repository: https://git.example.com/your-team/your-project.git
      branch: main

deployments:
  - name: support  # as the suite is named, since `status` and alerts go by it
    entrypoint: sevenlink.flows.evaluate:evaluate
    work_pool:
      name: evals
    concurrency_limit: 1
    parameters:
      suite: suites/support/suite.yaml
      store: s3://evals/store
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    triggers:
      - type: event
        expect: [model.released]
        parameters:
          system_version: {__prefect_kind: jinja, template: "{{ event.payload.version }}"}
          event:
            name: model.released
            id: {__prefect_kind: jinja, template: "{{ event.id }}"}

  # Verifies every bundle in the store, and fails if evidence is damaged. With `public_key`, it checks signatures too.
  - name: weekly
    entrypoint: sevenlink.flows.audit:audit
    work_pool:
      name: evals
    concurrency_limit: 1
    parameters:
      store: s3://evals/store
    schedules:
      - cron: "0 4 * * 0"
        timezone: UTC
