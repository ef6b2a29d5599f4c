# Gate pull requests and main. Save as .github/workflows/evaluate.yaml in your project, whose requirements.txt names
# Sevenlink with the s3 extra. A pull request is compared with its merge base, and a push to main with the last allowed
# run, or at first with the commit before the push. Those runs of main also serve a pull request whose merge base cannot
# be run as it was. If the suite calls a service that is built here, deploy the change before the step Evaluate.
name: evaluate
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write # for the comment

concurrency: # so that the run of an earlier push cannot write the last comment
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      SEVENLINK_STORE: s3://evals/store
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the merge base is in the history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt # add `-e .` if your app is a package, as in src/
      - name: Evaluate
        run: >-
          sevenlink run suites/support/suite.yaml --baseline "git:origin/${GITHUB_BASE_REF:-main}"
          --junit junit.xml --summary "$RUNNER_TEMP/summary.md"
        env: # add your model's key here
          AWS_ACCESS_KEY_ID: ${{ secrets.EVALS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.EVALS_SECRET_ACCESS_KEY }}
      - name: Show the summary
        if: ${{ !cancelled() }}
        run: |
          summary="$RUNNER_TEMP/summary.md"
          [ -s "$summary" ] || echo "## Sevenlink has no result: the job failed before it ran" > "$summary"
          cat "$summary" >> "$GITHUB_STEP_SUMMARY"
      - name: Comment # the summary quotes cases; give the run --no-content to leave them out
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }} # a fork's token cannot write
        continue-on-error: true # a comment that cannot be posted blocks nothing
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          MARK: "<!-- sevenlink: support -->" # by which the next run finds the comment. Give each suite its own.
        run: |
          issues="repos/$GITHUB_REPOSITORY/issues"
          { printf '%s\n\n' "$MARK"; cat "$RUNNER_TEMP/summary.md"; } > "$RUNNER_TEMP/comment.md"
          own='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$own" | tail -n 1)
          if [ -n "$id" ]; then method=PATCH path="comments/$id"; else method=POST path="$NUMBER/comments"; fi
          gh api --silent --method "$method" "$issues/$path" --field "body=@$RUNNER_TEMP/comment.md"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: junit
          path: junit.xml
